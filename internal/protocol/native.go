package protocol

import (
	"time"

	"github.com/redbaton/redbaton/hold"
	"github.com/redbaton/redbaton/internal/mono"
	"github.com/redbaton/redbaton/internal/slot"
	"github.com/redbaton/redbaton/lua"
)

// Native is the protocol that docs/keys.md describes.
type Native struct{ prefix string }

// NewNative returns the protocol whose keys start with prefix.
func NewNative(prefix string) *Native { return &Native{prefix} }

// Key returns the key of name in a space. Each hold.Kind is a space.
func (p *Native) Key(space, name string) string { return p.prefix + space + ":" + name }

// Object implements [Protocol].
func (p *Native) Object(kind hold.Kind, name string) Object {
	return Object{p, kind, name, p.Key(string(kind), name)}
}

// Traits implements [Protocol].
func (*Native) Traits() Traits { return Traits{Queued: true} }

// Acquire implements [Protocol].
func (*Native) Acquire(o Object, a Ask) lua.Command {
	cmd := lua.Acquire(o.Key, a.Owner, a.Lease, a.Claim, a.Ticket, a.Inbox)
	switch {
	case a.Inbox == "" || a.Ticket == lua.NoTicket:
	case a.Silence > 0:
		return lua.KeepingPlace(cmd, a.Silence+lua.Lapse)
	case a.Serial > 0:
		return lua.TakingHandOver(cmd, a.Serial)
	}
	return cmd
}

// Busy implements [Protocol].
func (*Native) Busy(r lua.Reply) Busy { return Busy{Busy: r.Busy()} }

// Channel implements [Protocol].
func (*Native) Channel(Object, string) string { return "" }

// Look implements [Protocol].
func (*Native) Look(o Object, owner string) lua.Command { return lua.Look(o.Key, owner) }

// Renew implements [Protocol].
func (*Native) Renew(o Object, owner string, lease time.Duration, claim lua.Claim) lua.Command {
	return lua.Renew(o.Key, owner, lease, claim)
}

// Check implements [Protocol].
func (*Native) Check(o Object, owner string) lua.Command { return lua.Check(o.Key, owner) }

// Token implements [Protocol]. Names share the counter of their slot.
func (p *Native) Token(o Object) lua.Command {
	return lua.Token(p.Key("token", slot.Tag(slot.Of(o.Key))))
}

// Release implements [Protocol].
func (*Native) Release(o Object, owner string, m Manner) lua.Command {
	switch m {
	case Hopeful:
		return lua.ReleaseSole(o.Key, owner)
	case HandOver:
		return lua.HandOver(o.Key, owner)
	}
	return lua.Release(o.Key, owner, "")
}

// Rest implements [Protocol]. The queue in Redis is fair enough.
func (*Native) Rest(lua.Reply, mono.Time) time.Duration { return 0 }

// Transfer implements [Protocol].
func (*Native) Transfer(o Object, m lua.Move) lua.Command { return lua.Transfer(o.Key, m) }

// Force implements [Protocol].
func (*Native) Force(o Object, holder, other string, d time.Duration) lua.Command {
	return lua.Force(o.Key, holder, other, d)
}

// State implements [Protocol].
func (*Native) State(o Object, cursor string) lua.Command { return lua.State(o.Key, cursor) }

// Entries implements [Protocol].
func (*Native) Entries(r lua.Reply) ([]lua.Entry, string, error) { return r.Entries() }
