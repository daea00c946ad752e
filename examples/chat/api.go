package main

import (
	"encoding/json"
	"errors"
	"log"
	"net/http"
	"regexp"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/gapless-relay/gapless/relay"
)

const sessionCookie = "chat_session"

var validName = regexp.MustCompile(`^[^\p{Cc}\x{FFFD}]{1,40}$`)

const nameRule = "Use a name of 1 to 40 characters."

type app struct{ db *pgxpool.Pool }

// routes are all that the server does. Messages, typing and who is online go through the relay alone.
func (a app) routes() http.Handler {
	const amMember = `EXISTS (SELECT FROM chat.members WHERE room = @room AND name = @me)`
	mux := http.NewServeMux()
	mux.HandleFunc("POST /api/session", a.signIn)
	mux.Handle("GET /api/session", a.query("", `SELECT @me`))
	mux.Handle("DELETE /api/session", a.query("", `
		WITH ended AS (DELETE FROM chat.sessions WHERE name = @me) SELECT gapless.revoke(@me)::text`))
	mux.Handle("DELETE /api/account", a.query("", `SELECT chat.delete_account(@me)::text`))
	mux.Handle("POST /api/rooms", a.query(nameRule, `
		WITH room AS (INSERT INTO chat.rooms (name) SELECT @name WHERE @name <> '' RETURNING id)
		INSERT INTO chat.members SELECT id, @me FROM room RETURNING room`))
	mux.Handle("POST /api/rooms/{room}/members", a.query("Add someone who has signed in once, and is not in the room yet.", `
		INSERT INTO chat.members SELECT @room, name FROM chat.users WHERE name = @name AND `+amMember+`
		ON CONFLICT DO NOTHING RETURNING name`))
	mux.Handle("DELETE /api/rooms/{room}/members", a.query("One of you is no longer in this room.", `
		DELETE FROM chat.members WHERE room = @room AND name = @name AND `+amMember+` RETURNING name`))
	// No client has the right "erase", which would cover the others' messages too.
	mux.Handle("DELETE /api/messages/{id}", a.query("That message is gone, or is not yours.", `
		SELECT gapless.erase(id => id)::text FROM gapless.events WHERE id = @id AND sender = @me AND stream LIKE 'chat.%'`))
	return http.MaxBytesHandler(mux, 4<<10)
}

// signIn takes anyone's word for who they are. Put your own login here.
func (a app) signIn(w http.ResponseWriter, r *http.Request) {
	name := nameIn(r)
	if name == "" {
		http.Error(w, nameRule, http.StatusBadRequest)
		return
	}
	var session string
	err := a.db.QueryRow(r.Context(), `
		WITH added AS (INSERT INTO chat.users VALUES ($1) ON CONFLICT DO NOTHING)
		INSERT INTO chat.sessions (name) VALUES ($1) RETURNING id`, name).Scan(&session)
	if err == nil {
		http.SetCookie(w, &http.Cookie{Name: sessionCookie, Value: session, Path: "/", HttpOnly: true, SameSite: http.SameSiteLaxMode})
	}
	answer(w, name, err)
}

// identify gives a subject and no rights. Those are the stored grants that schema.sql keeps.
func (a app) identify(r *http.Request) (user relay.Identity, err error) {
	cookie, err := r.Cookie(sessionCookie)
	if err != nil {
		return user, err
	}
	err = a.db.QueryRow(r.Context(), `SELECT name FROM chat.sessions WHERE id = $1`, cookie.Value).Scan(&user.Subject)
	return user, err
}

// query answers a signed-in user with the one value that the SQL returns, or if it returns none, with the refusal.
func (a app) query(refusal, sql string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		user, err := a.identify(r)
		if errors.Is(err, http.ErrNoCookie) || errors.Is(err, pgx.ErrNoRows) {
			http.Error(w, "Sign in first.", http.StatusUnauthorized)
			return
		}
		var value any
		if err == nil {
			id, _ := strconv.ParseInt(r.PathValue("id"), 10, 64) // no event has the id 0
			args := pgx.NamedArgs{"me": user.Subject, "name": nameIn(r), "room": r.PathValue("room"), "id": id}
			err = a.db.QueryRow(r.Context(), sql, args).Scan(&value)
		}
		if errors.Is(err, pgx.ErrNoRows) {
			http.Error(w, refusal, http.StatusBadRequest)
			return
		}
		answer(w, value, err)
	}
}

// nameIn returns the request's name of a user or a room, or "" if it has no valid one.
func nameIn(r *http.Request) string {
	return validName.FindString(strings.TrimSpace(r.FormValue("name")))
}

func answer(w http.ResponseWriter, value any, err error) {
	if err != nil {
		log.Print(err)
		http.Error(w, "That did not work. Try again.", http.StatusServiceUnavailable)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Cache-Control", "no-store")
	_ = json.NewEncoder(w).Encode(value) // it fails only if the browser has gone
}
