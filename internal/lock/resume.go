package lock

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/redbaton/redbaton/hold"
	"github.com/redbaton/redbaton/internal/mono"
	"github.com/redbaton/redbaton/internal/protocol"
	"github.com/redbaton/redbaton/internal/transport"
	"github.com/redbaton/redbaton/lua"
)

var errTicketGone = fmt.Errorf("%w: the ticket has been used, or its lease has run out", hold.ErrLost)

// Resume takes over a hold that was detached.
func (e *Engine) Resume(ctx context.Context, text string) (context.Context, *hold.Hold, error) {
	t, err := parseTicket(text)
	if err != nil {
		return ctx, nil, err
	}
	r := t.request()
	switch t.shared {
	case "":
		r.Protocol = e.native
	case e.Prefix:
		r.Protocol = protocol.Redisson
	default:
		return ctx, nil, errTicketGone
	}
	if ctx.Err() != nil {
		return ctx, nil, Interrupted(ctx, nil)
	}
	var a acquisition
	a.prepare(ctx, e, &r)
	h, err := a.observe(func() error { return a.resume(t) })
	if err != nil {
		return ctx, nil, err
	}
	return h.Bound(), h.Handle(), nil
}

func (a *acquisition) resume(t ticket) error {
	if err := a.e.awaitUnresume(a.ctx, t); err != nil {
		return err
	}
	a.held, a.members = a.e.newHeld(a.ctx, &a.request)
	askers, calls := make([]asker, len(t.names)), make([]*transport.Call, len(t.names))
	for i := range askers {
		a.prepareAsker(&askers[i], i)
		deadline, patience := a.wait.Limits()
		calls[i] = askers[i].takeOver(t, deadline, patience)
	}
	// The first member decides who resumes, so that two callers cannot share the rest.
	sent := calls[:1]
	err := transferred(a.e.runAll(a.ctx, sent...), sent, errTicketGone)
	if err == nil && len(calls) > 1 {
		sent = calls
		err = transferred(a.e.runAll(a.ctx, calls[1:]...), calls, errTicketGone)
	}
	if err != nil {
		within(brief, a.e.unresume(t, askers[:len(sent)], errors.Is(err, errTicketGone)))
		return err
	}
	for i := range askers {
		askers[i].keep(&a.members[i])
	}
	if a.e.isShut() { // Close may have looked before the leases were there
		a.held.end(hold.ErrClosed)
	}
	return nil
}

// unresume gives back to the ticket what a failed Resume may have taken, so that it can
// be tried again. If the ticket is dead, it frees that instead. It works in the background.
func (e *Engine) unresume(t ticket, askers []asker, dead bool) (done <-chan struct{}) {
	undone := make(chan struct{})
	e.unresuming.Store(t.owner, undone)
	return e.keeper.Go(func() {
		defer close(undone)
		defer e.unresuming.CompareAndDelete(t.owner, undone)
		// The first member goes last, since another caller may take the rest once it has that.
		for _, part := range [][]asker{askers[1:], askers[:1]} {
			var posted []<-chan struct{}
			for i := range part {
				if done := part[i].handBack(t, dead, e.Watchdog); done != nil {
					posted = append(posted, done)
				}
			}
			within(e.Watchdog, posted...)
		}
	})
}

// awaitUnresume waits for an unresume of t, until which the ticket looks used.
func (e *Engine) awaitUnresume(ctx context.Context, t ticket) (err error) {
	if undoing, ok := e.unresuming.Load(t.owner); ok {
		_, _, err = e.room.Pause(ctx, undoing.(chan struct{}), mono.Never)
	}
	return err
}

// takeOver returns a call, for the caller to send, that moves the ticket's hold to k's owner.
func (k *asker) takeOver(t ticket, deadline mono.Time, patience time.Duration) *transport.Call {
	k.ask.Owner = k.e.NewOwner()
	cmd := k.object.Transfer(k.object, lua.Move{From: t.owner, To: k.ask.Owner, Claim: t.claim, Lease: k.ask.Lease})
	cmd.Grants = true // Redis may have forgotten an earlier Resume
	k.last = transport.NewCall(cmd, deadline, patience)
	return k.last
}

// handBack undoes takeOver once that has ended. It returns nil if there is nothing to do.
func (k *asker) handBack(t ticket, dead bool, retry time.Duration) <-chan struct{} {
	<-k.last.Done()
	switch held, _ := k.last.Reply.Held(); {
	case !held && !k.last.Unsure:
		return nil
	case dead:
		return k.keeper.Discard(k.object, k.ask.Owner, retry, k.last.Unsure)
	}
	back := k.object.Transfer(k.object, lua.Move{From: k.ask.Owner, To: t.owner, Claim: t.claim, Lease: t.lease})
	return k.keeper.Post(back, retry)
}
