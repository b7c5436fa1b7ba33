package lease

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/redbaton/redbaton/internal/backoff"
	"github.com/redbaton/redbaton/internal/mono"
	"github.com/redbaton/redbaton/internal/protocol"
	"github.com/redbaton/redbaton/internal/transport"
	"github.com/redbaton/redbaton/lua"
)

// What went unanswered is mended this many times, at pauses that double.
const repeats, firstRepeat, lastRepeat = 8, 250 * time.Millisecond, 32 * time.Second

// A Transport is what leases need of a [transport.Router].
type Transport interface {
	Send(*transport.Call)
	Suspect(key string) (primary string, since mono.Time)
	Doubt(key string)
	Replaceable() bool
}

// Events hears what is worth logging. Its methods must not block.
type Events interface {
	Ended(o protocol.Object, cause error)
	RenewalFailed(o protocol.Object, left time.Duration, err error)
}

// A Keeper has the leases of one client. It is safe for concurrent use.
type Keeper struct {
	transport Transport
	events    Events
	probeKey  string
	open      atomic.Int64 // leases, and releases that a caller waits for
	posted    atomic.Int64 // commands that nobody waits for
	closed    atomic.Bool
	calls     sync.Pool

	mu       sync.Mutex
	newest   *link // a list costs a hold less memory than a map
	timer    *time.Timer
	swept    mono.Time
	unacked  []release
	settling bool
}

// A link is a lease's place in its keeper's list.
type link struct {
	prev, next *link
	lease      *Lease
}

// NewKeeper returns a Keeper that may write probeKey to see whether replicas follow.
func NewKeeper(t Transport, events Events, probeKey string) *Keeper {
	return &Keeper{transport: t, events: events, probeKey: probeKey}
}

// Keep starts to keep a grant, for its first user.
func (k *Keeper) Keep(g Grant, u Use) *Lease {
	l := newLease(k, &g)
	l.start(u)
	return l
}

// list counts a lease in, and has it swept.
func (k *Keeper) list(l *link) {
	k.open.Add(1)
	k.mu.Lock()
	defer k.mu.Unlock()
	if l.next = k.newest; k.newest != nil {
		k.newest.prev = l
	}
	k.newest = l
	k.schedule()
}

// unlist leaves it to the caller to count the lease out.
func (k *Keeper) unlist(l *link) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if l.next != nil {
		l.next.prev = l.prev
	}
	if l.prev != nil {
		l.prev.next = l.next
	} else {
		k.newest = l.next
	}
	l.prev, l.next = nil, nil
}

func (k *Keeper) countOut() { k.open.Add(-1) }

func (k *Keeper) send(c *transport.Call) { k.transport.Send(c) }

func (k *Keeper) renewalFailed(o protocol.Object, left time.Duration, err error) {
	k.events.RenewalFailed(o, left, err)
}

func (k *Keeper) lost(o protocol.Object, cause error) {
	k.events.Ended(o, cause)
	k.countOut()
}

// All returns the live leases, newest first.
func (k *Keeper) All() (all []*Lease) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for l := k.newest; l != nil; l = l.next {
		all = append(all, l.lease)
	}
	return all
}

// Open counts the leases that are live, or whose release is under way.
func (k *Keeper) Open() int { return int(k.open.Load()) }

// Posted counts the commands that are under way in the background.
func (k *Keeper) Posted() int { return int(k.posted.Load()) }

// Close stops the sweep and the repeats.
func (k *Keeper) Close() {
	k.closed.Store(true)
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.timer != nil {
		k.timer.Stop()
	}
}

func (k *Keeper) newCall(cmd lua.Command, deadline mono.Time, patience time.Duration) *transport.Call {
	return transport.PooledCall(&k.calls, cmd, deadline, patience)
}

// Post sends a command that nobody waits for, trying again for as long as retry.
// The channel delivers once, when it has ended.
func (k *Keeper) Post(cmd lua.Command, retry time.Duration) <-chan struct{} {
	c := transport.NewCall(cmd, mono.Now().Add(retry), patience)
	c.Then = func(*transport.Call) bool {
		k.posted.Add(-1)
		return false
	}
	k.posted.Add(1)
	k.transport.Send(c)
	return c.Done()
}

// Go runs a clean-up in the background. The channel is closed when it has ended.
func (k *Keeper) Go(cleanUp func()) <-chan struct{} {
	done := make(chan struct{})
	k.posted.Add(1)
	go func() {
		defer close(done)
		defer k.posted.Add(-1)
		cleanUp()
	}()
	return done
}

// Discard removes an owner in the background, trying for as long as retry. If
// unsure, a request for it may yet arrive, and would block the name for a lease.
func (k *Keeper) Discard(o protocol.Object, owner string, retry time.Duration, unsure bool) <-chan struct{} {
	cmd := o.Release(o, owner, protocol.Plain)
	if unsure {
		k.repeat(0, func(bool) { k.Post(cmd, 0) })
	}
	k.remember(o, owner)
	return k.Post(cmd, retry)
}

// repeat calls mend at growing intervals for about a minute.
func (k *Keeper) repeat(done int, mend func(last bool)) {
	time.AfterFunc(backoff.Delay(done, firstRepeat, lastRepeat), func() {
		if last := done == repeats-1; !k.closed.Load() {
			if mend(last); !last {
				k.repeat(done+1, mend)
			}
		}
	})
}
