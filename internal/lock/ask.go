package lock

import (
	"context"
	"errors"
	"time"

	"github.com/redbaton/redbaton/hold"
	"github.com/redbaton/redbaton/internal/backoff"
	"github.com/redbaton/redbaton/internal/lease"
	"github.com/redbaton/redbaton/internal/local"
	"github.com/redbaton/redbaton/internal/mono"
	"github.com/redbaton/redbaton/internal/protocol"
	"github.com/redbaton/redbaton/internal/transport"
	"github.com/redbaton/redbaton/internal/wait"
	"github.com/redbaton/redbaton/lua"
)

// silence is for how long one of very many waiters only looks at its entry, which
// costs the server a twentieth of asking.
const silence = 30 * time.Second

// A place is a goroutine in a local queue.
type place = local.Place[queueKey, *lease.Lease]

// An asker is one owner on its way to a grant.
type asker struct {
	*parts
	e      *Engine
	object protocol.Object
	ask    protocol.Ask
	place  *place // if it leads a queue
	// renewed is set if the lease can be renewed, and so may start short.
	renewed bool

	last           *transport.Call
	serial         int
	asked          mono.Time // before the last request first went
	queued, unsure bool
	handed         bool

	holder               string
	holderSince          mono.Time
	retryAt, silentUntil mono.Time
}

func (k *asker) prepare(e *Engine, o protocol.Object, lease time.Duration, claim lua.Claim, renewed bool) {
	k.parts, k.e, k.object, k.renewed = e.shared(), e, o, renewed
	k.ask.Lease, k.ask.Claim = lease, claim
}

func (k *asker) target() *protocol.Object { return &k.object }

// wait waits in Redis for a new lease, and puts m on it.
func (k *asker) wait(m *member, w *wait.Wait, place *place) error {
	o := &k.object
	if k.place, k.ask.Owner = place, k.e.NewOwner(); place != nil {
		k.ask.Ticket = lua.Ticket(place.Ticket())
	}
	topic := wait.Topic{Key: o.Key, Name: k.ask.Owner}
	if channel := o.Channel(*o, k.ask.Owner); channel != "" {
		topic = wait.Topic{Name: channel}
	}
	err := w.Poll(topic, func(r wait.Round) (wait.Answer, error) { return k.round(w, r) })
	if err == nil {
		k.keep(m)
		k.last.Free()
	} else if done := k.undo(err); done != nil {
		within(brief, done)
	}
	return err
}

// try returns a call that asks once, for the caller to send.
func (k *asker) try(deadline mono.Time, patience time.Duration) *transport.Call {
	k.ask.Owner, k.ask.Ticket = k.e.NewOwner(), lua.NoTicket
	k.last = transport.NewCall(k.object.Acquire(k.object, k.ask), deadline, patience)
	return k.last
}

// tried waits for that call, and puts m on the lease. After an error, it returns what [asker.undo] does.
func (k *asker) tried(ctx context.Context, m *member) (undone <-chan struct{}, err error) {
	switch err = k.room.Await(ctx, k.last); {
	case err != nil:
	case k.read().Done:
		k.keep(m)
		return nil, nil
	case k.object.Busy(k.last.Reply).Retry == 0:
		err = errUnfinished
	default:
		err = hold.ErrNotAcquired
	}
	return k.undo(err), err
}

func (k *asker) round(w *wait.Wait, r wait.Round) (wait.Answer, error) {
	if k.handed = r.Note != "" && k.accepts(r.Note); k.handed {
		return wait.Answer{Done: true}, nil
	}
	if r.Idle && w.Asked() < k.silentUntil {
		if a, unchanged, err := k.look(w); unchanged {
			return a, err
		}
	}
	var err error
	if k.last, err = w.Send(k.request(w, &r), k.watcher()); err != nil {
		return wait.Answer{}, err
	}
	return k.read(), nil
}

func (k *asker) watcher() transport.Watcher {
	if k.place == nil {
		return nil
	}
	return k.place
}

// look reads the waiter's entry, and reports whether there is no point in asking.
func (k *asker) look(w *wait.Wait) (a wait.Answer, unchanged bool, err error) {
	c, err := w.Send(k.object.Look(k.object, k.ask.Owner), k.watcher())
	return wait.Answer{Retry: max(k.retryAt.Left(), 1), Deaf: err == nil && c.Asked}, err != nil || c.Reply.StillWaiting(k.holder), err
}

// request returns the command for a round.
func (k *asker) request(w *wait.Wait, r *wait.Round) lua.Command {
	now := w.Asked()
	k.ask.Inbox, k.ask.Serial, k.ask.Silence, k.silentUntil = r.Inbox, 0, 0, 0
	switch k.serial++; {
	case r.Last:
		k.ask.Ticket = lua.NoTicket
	case r.Inbox == "":
	case r.Crowded:
		k.ask.Silence, k.silentUntil = silence, now.Add(backoff.Delay(0, silence, silence))
	case k.renewed && k.ask.Lease >= lua.Lapse:
		k.ask.Serial = k.serial
	}
	k.asked = now
	return k.object.Acquire(k.object, k.ask)
}

// accepts reports whether a message says that a release has made this owner the
// holder, as safely as if it had asked itself.
func (k *asker) accepts(note string) bool {
	serial, acks, ok := lua.ParseHandOver(note)
	fresh := mono.Now().Sub(k.asked) < lua.Lapse/2 // which leaves time to renew it
	return ok && serial == k.ask.Serial && fresh && k.transport.Accepts(k.object.Key, acks)
}

// read takes in the reply to the last request.
func (k *asker) read() wait.Answer {
	k.unsure = k.unsure || k.last.Unsure
	if held, _ := k.last.Reply.Held(); held {
		return wait.Answer{Done: true}
	}
	busy, now := k.object.Busy(k.last.Reply), mono.Now()
	if k.ask.Ticket != lua.NoTicket {
		if k.ask.Ticket = busy.Ticket; k.place != nil {
			k.place.Refused(int64(busy.Ticket))
		}
	}
	k.queued, k.retryAt = k.ask.Ticket != lua.NoTicket || busy.Retry == 0, now.Add(busy.Retry)
	if busy.Holder != k.holder {
		k.holder, k.holderSince = busy.Holder, now
	} else if now.Sub(k.holderSince) >= k.e.suspicious() && k.owners.InProcess(k.holder) {
		k.holderSince = mono.Never
		k.reporter.selfDeadlock(k.object)
	}
	return wait.Answer{Retry: busy.Retry, Deaf: k.last.Asked, Yield: busy.Yield}
}

// suspicious is how long a wait behind one holder in the same process may last unremarked.
func (e *Engine) suspicious() time.Duration { return min(e.Watchdog, 5*time.Second) }

// keep puts m on what has been granted.
func (k *asker) keep(m *member) {
	g := lease.Grant{Object: k.object, Owner: k.ask.Owner, Claim: k.ask.Claim, Lease: k.ask.Lease, Sent: k.last.Sent, Unsure: k.unsure}
	if _, g.Sole = k.last.Reply.Held(); k.handed {
		g.Lease, g.Sent, g.Provisional = lua.Lapse, k.asked, true
	}
	m.found(k.keeper.Keep(g, m.use()), nil)
}

// undo removes what an acquisition that ended with err may have left. It follows
// the last request, which it would otherwise overtake. It returns nil if there is nothing to do.
func (k *asker) undo(err error) <-chan struct{} {
	if !k.unsure && !k.queued && errors.Is(err, hold.ErrNotAcquired) {
		return nil
	}
	keeper, o, ask, last, left, unsure := k.keeper, k.object, k.ask, k.last, k.queued, k.unsure
	return keeper.Go(func() {
		if <-last.Done(); left || unsure || last.Ran {
			within(brief, keeper.Discard(o, ask.Owner, ask.Lease, unsure || last.Unsure))
		}
	})
}
