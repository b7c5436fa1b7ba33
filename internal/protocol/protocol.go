// Package protocol says which commands take, keep and give up a hold.
//
// A [Protocol] only builds commands and reads replies. It has no state, starts no
// goroutine and does no I/O, and every command that it builds may run twice or
// late without harm. [Native] is redbaton's own, and [Redisson] is shared with Java.
package protocol

import (
	"time"

	"github.com/redbaton/redbaton/hold"
	"github.com/redbaton/redbaton/internal/mono"
	"github.com/redbaton/redbaton/lua"
)

// An Object is a name with its place in Redis.
type Object struct {
	Protocol
	Kind      hold.Kind
	Name, Key string
}

// Traits are what the engine must know of a protocol.
type Traits struct {
	// Queued is set if Redis serves waiters in order. Otherwise the goroutines of
	// a process always queue among themselves.
	Queued bool
	// Foreign is set if other software shares the objects. Re-entry then goes to
	// Redis, and a multi-lock does not hold some members for long while it waits for another.
	Foreign bool
}

// An Ask is one request for a hold.
type Ask struct {
	Owner  string
	Lease  time.Duration
	Claim  lua.Claim
	Ticket lua.Ticket // lua.NoTicket for the last request of a wait
	Inbox  string
	// Serial, unless it is 0, says that the waiter takes a hand-over.
	Serial int
	// Silence, unless it is 0, is for how long the waiter may only look.
	Silence time.Duration
}

// Busy is a refusal.
type Busy struct {
	lua.Busy
	// Yield is how long to hold back after a message.
	Yield time.Duration
}

// A Manner is how a release may be made. A protocol may treat all alike.
type Manner int

// The manners.
const (
	Plain    Manner = iota // works for any owner, holder or waiter
	Hopeful                // may answer 0 for a holder that has company; Plain must then follow
	HandOver               // may make the next waiters holders
)

// A Protocol maps the engine's steps to commands.
type Protocol interface {
	Object(kind hold.Kind, name string) Object
	Traits() Traits

	// Acquire's reply is read with lua.Reply.Held, and if it is not, with Busy.
	Acquire(o Object, a Ask) lua.Command
	Busy(r lua.Reply) Busy
	// Channel returns where a waiter listens, or "" for its inbox.
	Channel(o Object, owner string) string
	// Look is a cheap stand-in for Acquire while a waiter in an inbox is silent.
	// Its reply is read with lua.Reply.StillWaiting.
	Look(o Object, owner string) lua.Command

	// Renew never creates a hold or shortens one. Its reply is read with lua.Reply.Held.
	Renew(o Object, owner string, lease time.Duration, claim lua.Claim) lua.Command
	// Check's reply is read with lua.Reply.Found.
	Check(o Object, owner string) lua.Command
	// Token's key is in the slot of the object.
	Token(o Object) lua.Command

	// Release's reply is 0 if the owner held nothing.
	Release(o Object, owner string, m Manner) lua.Command
	// Rest returns how long a process leaves the object to others after a release with that reply.
	Rest(r lua.Reply, granted mono.Time) time.Duration

	// The replies of Transfer and Force are read with lua.Reply.Held.
	Transfer(o Object, m lua.Move) lua.Command
	Force(o Object, holder, other string, d time.Duration) lua.Command

	// State reads one page, from lua.FirstPage until that comes again.
	State(o Object, cursor string) lua.Command
	Entries(r lua.Reply) (entries []lua.Entry, cursor string, err error)
}
