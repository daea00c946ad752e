package session

import (
	"github.com/gapless-relay/gapless/internal/auth"
	"github.com/gapless-relay/gapless/internal/revocation"
)

// Revoke refuses the tokens from now on, and ends their sessions. A revoked subject
// also loses every session that it had at that time. Revoke returns the tokens that
// only this node may know to be revoked. What it is told again changes nothing.
func (n *Node) Revoke(subjects []revocation.Subject, tokens []revocation.Token) (found []revocation.Token) {
	// The lock is taken for each one, since a reload brings all that there are.
	fresh := map[string]revocation.Subject{}
	for _, subject := range subjects {
		n.mu.Lock()
		if n.revoked.AddSubject(subject) {
			fresh[subject.Name] = subject
			found = append(found, n.revokeSubjectLocked(subject)...)
		}
		n.mu.Unlock()
	}
	n.mu.Lock()
	for _, token := range n.revoked.Missed(fresh) {
		if n.revoked.AddToken(token) {
			found = append(found, token)
		}
	}
	n.mu.Unlock()

	affected := map[string]struct{}{}
	for _, token := range found {
		affected[token.Subject] = struct{}{}
	}
	for _, token := range tokens {
		n.mu.Lock()
		if n.revoked.AddToken(token) {
			affected[token.Subject] = struct{}{}
		}
		n.mu.Unlock()
	}
	for name := range affected {
		n.endRefused(name)
	}
	return found
}

// revokeSubjectLocked ends the sessions that a new revocation covers, and returns
// their tokens that it had to list.
func (n *Node) revokeSubjectLocked(subject revocation.Subject) (listed []revocation.Token) {
	for s := range n.sessionsLocked(subject.Name) {
		grant := s.grant.Load()
		if grant == nil {
			continue
		}
		token := tokenOf(grant)
		if subject.Misses(revocation.Sighting{Token: token, At: s.grantedAt}) && n.revoked.AddToken(token) {
			listed = append(listed, token)
		}
		if s.joinedAt.Before(subject.At) || n.revoked.Refuses(token) {
			s.endLocked(ErrRevoked)
		}
	}
	return listed
}

// endRefused ends the subject's sessions whose token is refused by now.
func (n *Node) endRefused(name string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for s := range n.sessionsLocked(name) {
		if grant := s.grant.Load(); grant != nil && n.revoked.Refuses(tokenOf(grant)) {
			s.endLocked(ErrRevoked)
		}
	}
}

func (n *Node) sessionsLocked(name string) map[*Session]struct{} {
	if sub := n.subjects[name]; sub != nil {
		return sub.sessions
	}
	return nil
}

func tokenOf(g *auth.Grant) revocation.Token {
	return revocation.Token{Digest: g.Digest, Subject: g.Subject, IssuedAt: g.IssuedAt.Unix(), ExpiresAt: g.ExpiresAt.Unix()}
}
