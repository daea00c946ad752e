package harness

import (
	"context"
	"crypto/rand"
	"fmt"
	"net/url"
	"testing"

	"github.com/jackc/pgx/v5"
)

// NewRole creates a role that can log in and has no other attribute. It returns
// its name, which needs quoting, and its URL of the database.
func NewRole(t testing.TB, databaseURL, kind string) (name, roleURL string) {
	t.Helper()
	name, password := kind+"-"+rand.Text(), rand.Text()
	admin, quoted := Connect(t, databaseURL), pgx.Identifier{name}.Sanitize()
	ExecSQL(t, admin, "CREATE ROLE "+quoted+" LOGIN PASSWORD '"+password+"'")
	t.Cleanup(func() {
		_, err := admin.Exec(context.Background(), fmt.Sprintf("REASSIGN OWNED BY %s TO CURRENT_USER; DROP OWNED BY %[1]s; DROP ROLE %[1]s", quoted))
		if err != nil {
			t.Errorf("drop the role %s: %v", name, err)
		}
	})
	address := ParseURL(t, databaseURL)
	address.User = url.UserPassword(name, password)
	return name, address.String()
}
