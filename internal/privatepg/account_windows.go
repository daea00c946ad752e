package privatepg

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"sync"
	"syscall"
	"unsafe"

	"golang.org/x/sys/windows"
)

// account is who runs Postgres: the current user, but without an administrator's
// rights, with which Postgres refuses to run. pg_ctl drops them in the same way.
type account struct {
	token windows.Token // 0 unless we have such rights
}

func accountFor(string) (account, error) {
	token, err := postgresToken()
	if err != nil {
		return account{}, fmt.Errorf("cannot drop an administrator's rights (%w), and Postgres cannot run with them: use a shell that is not elevated", err)
	}
	return account{token}, nil
}

func (a account) String() string {
	if a.token == 0 {
		return "this user"
	}
	return "this user, without an administrator's rights,"
}

func (a account) command(dir, name string, args ...string) *exec.Cmd {
	cmd := exec.Command(filepath.Join(dir, name+".exe"), args...)
	cmd.Env = environment()
	// In a group of its own, Postgres does not hear the console's Ctrl-C, and
	// stays up while the relay drains.
	cmd.SysProcAttr = &syscall.SysProcAttr{CreationFlags: windows.CREATE_NEW_PROCESS_GROUP, Token: syscall.Token(a.token)}
	return cmd
}

func (account) chown(...string) error { return nil }

func (account) accessiblePath(_ *exec.Cmd, dir string) (path string, release func(), err error) {
	return dir, func() {}, nil
}

// postgresToken is 0 if our own token will do. It stays open until this process ends.
var postgresToken = sync.OnceValues(func() (windows.Token, error) {
	groups, err := refusedGroups()
	if err != nil || len(groups) == 0 {
		return 0, err
	}
	token, err := restrictedToken(groups)
	if err != nil {
		return 0, err
	}
	if err := addUserToDefaultACL(token); err != nil {
		_ = token.Close()
		return 0, err
	}
	return token, nil
})

// refusedGroups lists those of our groups whose members Postgres refuses.
func refusedGroups() (groups []windows.SIDAndAttributes, err error) {
	for _, kind := range []windows.WELL_KNOWN_SID_TYPE{windows.WinBuiltinAdministratorsSid, windows.WinBuiltinPowerUsersSid} {
		sid, err := windows.CreateWellKnownSid(kind)
		if err != nil {
			return nil, err
		}
		if member, err := windows.Token(0).IsMember(sid); err != nil {
			return nil, err
		} else if member {
			groups = append(groups, windows.SIDAndAttributes{Sid: sid})
		}
	}
	return groups, nil
}

// x/sys/windows has no wrapper for it.
var createRestrictedToken = windows.NewLazySystemDLL("advapi32.dll").NewProc("CreateRestrictedToken")

// restrictedToken copies our token, without these groups and without privileges.
func restrictedToken(groups []windows.SIDAndAttributes) (windows.Token, error) {
	var own, restricted windows.Token
	if err := windows.OpenProcessToken(windows.CurrentProcess(), windows.TOKEN_ALL_ACCESS, &own); err != nil {
		return 0, err
	}
	defer func() { _ = own.Close() }()
	const disableMaxPrivilege = 1
	ok, _, err := createRestrictedToken.Call(uintptr(own), disableMaxPrivilege,
		uintptr(len(groups)), uintptr(unsafe.Pointer(&groups[0])), 0, 0, 0, 0, uintptr(unsafe.Pointer(&restricted)))
	if ok == 0 {
		return 0, err
	}
	return restricted, nil
}

// addUserToDefaultACL lets Postgres open the processes and pipes that it makes. An
// elevated token gives them to the administrators, of whom Postgres is no longer one.
func addUserToDefaultACL(token windows.Token) error {
	user, err := token.GetTokenUser()
	if err != nil {
		return err
	}
	// Full access for the user, the system and the administrators.
	descriptor, err := windows.SecurityDescriptorFromString(fmt.Sprintf("D:(A;;GA;;;%s)(A;;GA;;;SY)(A;;GA;;;BA)", user.User.Sid))
	if err != nil {
		return err
	}
	var info struct{ acl *windows.ACL } // TOKEN_DEFAULT_DACL
	if info.acl, _, err = descriptor.DACL(); err != nil {
		return err
	}
	return windows.SetTokenInformation(token, windows.TokenDefaultDacl, (*byte)(unsafe.Pointer(&info)), uint32(unsafe.Sizeof(info)))
}
