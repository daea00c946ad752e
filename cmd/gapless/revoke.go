package main

import (
	"context"
	"fmt"

	"github.com/gapless-relay/gapless/protocol"
)

type revokeCmd struct {
	Subject string `arg:"" help:"The \"sub\" of the tokens to refuse."`
	databaseFlags
}

func (*revokeCmd) Help() string {
	return "Every node ends the subject's connections within 5 s. Tokens issued in a later second work.\n\n" +
		"Example:\n\n\tgapless revoke user-42 --database-url postgres://app@db/app"
}

func checkSubject(subject string) error {
	if protocol.CheckKey(subject) != nil {
		return usagef("%q cannot be a subject; give 1 to 255 bytes of UTF-8 with no control character", subject)
	}
	return nil
}

func (c *revokeCmd) Run(ctx context.Context) error {
	if err := checkSubject(c.Subject); err != nil {
		return err
	}
	return c.withStore(ctx, func(db adminStore) error {
		if err := db.Revoke(ctx, c.Subject); err != nil {
			return explainAppRights(err)
		}
		fmt.Printf("Revoked every token of %q that was issued up to now.\n", c.Subject)
		return nil
	})
}
