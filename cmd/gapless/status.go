package main

import (
	"context"
	"encoding/json"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/docker/go-units"

	"github.com/gapless-relay/gapless/migrations"
	"github.com/gapless-relay/gapless/store"
)

type statusCmd struct {
	databaseFlags
	notifyFlag
	JSON bool `name:"json" help:"Print one JSON object."`
}

func (*statusCmd) Help() string {
	return "Give it the relay's own URLs, since settings can differ by role. Warnings do not change the exit code.\n\n" +
		"Example:\n\n\tgapless status --database-url postgres://relay@db/app --json"
}

// A report is what status prints. Scripts rely on its JSON names.
type report struct {
	SchemaVersion int64     `json:"schema_version"`
	Head          string    `json:"head"`
	Floor         string    `json:"floor"`
	Events        int64     `json:"events"`
	Bytes         int64     `json:"bytes"`
	Outbox        int64     `json:"outbox"`
	OutboxAge     float64   `json:"outbox_age_seconds"`
	Rejected      int64     `json:"rejected"`
	Notifications bool      `json:"notifications"`
	Nodes         int64     `json:"nodes"`
	Warnings      []warning `json:"warnings"`
}

func (c *statusCmd) Run(ctx context.Context) error {
	db, schema, err := c.openStore(ctx, c.NotifyURL)
	if err != nil {
		return err
	}
	defer db.Close()
	status, err := db.Status(ctx)
	if err != nil {
		return explainDatabase(err)
	}
	events, err := db.CountEvents(ctx, math.MaxInt64)
	if err != nil {
		return explainDatabase(err)
	}
	dangers, err := db.Dangers(ctx)
	if err != nil {
		return explainDatabase(err)
	}
	notifyErr := db.CheckNotifications(ctx)
	if ctx.Err() != nil {
		return errInterrupted
	}
	r := newReport(schema, status, events, notifyErr)
	r.Warnings = append(r.Warnings, diagnoseConsumers(dangers)...)
	if c.JSON {
		encoder := json.NewEncoder(stdout{})
		encoder.SetEscapeHTML(false)
		return encoder.Encode(r)
	}
	_, err = fmt.Fprint(stdout{}, r)
	return err
}

func newReport(schema migrations.Status, status store.Status, events int64, notifyErr error) report {
	return report{
		SchemaVersion: schema.Version,
		Head:          status.Head.String(),
		Floor:         status.Floor.String(),
		Events:        events,
		Bytes:         status.Bytes,
		Outbox:        status.Outbox,
		OutboxAge:     status.OutboxAge.Seconds(),
		Rejected:      status.Rejected,
		Notifications: notifyErr == nil,
		Nodes:         status.Nodes,
		Warnings:      append(diagnose(status, notifyErr), diagnoseUpgrade(schema)...),
	}
}

func (r report) String() string {
	outbox, notifications := "empty", "arrive"
	if r.Outbox > 0 {
		outbox = fmt.Sprintf("%d waiting, the first for %v", r.Outbox, time.Duration(r.OutboxAge)*time.Second)
	}
	if !r.Notifications {
		notifications = "do not arrive"
	}
	var text strings.Builder
	for _, row := range [][2]any{
		{"Schema version", r.SchemaVersion},
		{"Head", r.Head},
		{"Floor", r.Floor},
		{"Events", r.Events},
		{"Size", formatSize(r.Bytes)},
		{"Outbox", outbox},
		{"Rejected", r.Rejected},
		{"Notifications", notifications},
		{"Nodes", r.Nodes},
	} {
		fmt.Fprintf(&text, "%-15s %v\n", row[0], row[1])
	}
	for _, w := range r.Warnings {
		fmt.Fprintf(&text, "\nWarning: %s\n Remedy: %s\n", w.Problem, w.Remedy)
	}
	return text.String()
}

func formatSize(bytes int64) string {
	return units.CustomSize("%.1f %s", float64(bytes)/units.KiB, 1024, []string{"KiB", "MiB", "GiB", "TiB"})
}
