package lease

import (
	"slices"
	"time"

	"github.com/redbaton/redbaton/internal/mono"
	"github.com/redbaton/redbaton/internal/protocol"
	"github.com/redbaton/redbaton/internal/transport"
	"github.com/redbaton/redbaton/lua"
)

const (
	// Each sweep checks one lease on each primary: the one confirmed longest ago,
	// which is gone if any flush has come. INFO rides along.
	sweepEvery = 400 * time.Millisecond
	// Signs of loss bring the sweep forward, but no closer to the last than this.
	sweepGap = 50 * time.Millisecond
	// CheckedWithin is the longest that a lease goes without a renewal or a check.
	CheckedWithin = 4 * time.Second
	// A check on a silent primary gives way this soon to the next, which may reach
	// its successor, and must do so while that is closed.
	checkPatience = time.Second
	// maxUnacked bounds the releases that are kept for sending again.
	maxUnacked = 100_000
)

// schedule needs k.mu.
func (k *Keeper) schedule() {
	if k.timer == nil && !k.closed.Load() {
		k.timer = time.AfterFunc(sweepEvery, k.sweep)
	}
}

// Hurry has the leases looked over now, after a sign that some may be gone.
func (k *Keeper) Hurry() {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.timer != nil && k.timer.Stop() {
		k.timer.Reset(k.swept.Add(sweepGap).Left())
	}
}

func (k *Keeper) sweep() {
	now := mono.Now()
	k.mu.Lock()
	k.timer, k.swept = nil, now
	if k.newest != nil || len(k.unacked) > 0 {
		k.schedule()
	}
	k.mu.Unlock()

	type candidate struct {
		lease     *Lease
		confirmed mono.Time
	}
	stalest := map[string]candidate{}
	for _, l := range k.All() {
		primary, suspect := k.transport.Suspect(l.Object().Key)
		confirmed, due := l.review(now, suspect)
		if due {
			l.check(0)
		} else if best, ok := stalest[primary]; !ok || confirmed < best.confirmed {
			stalest[primary] = candidate{l, confirmed}
		}
	}
	for _, c := range stalest {
		if now.Sub(c.confirmed) >= sweepEvery/2 { // which spares short holds
			c.lease.check(now.Add(sweepEvery))
		}
	}
	k.Settle()
}

// review gives the lease its timer, and reports whether it must be checked.
func (l *Lease) review(now, suspect mono.Time) (confirmed mono.Time, due bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.timer == nil {
		l.arm()
	}
	latest := l.confirmed.Add(CheckedWithin)
	renewed := l.due() <= latest || l.renewing && now < latest.Add(sweepEvery/2)
	return l.confirmed, l.confirmed < suspect || !renewed && now.Add(sweepEvery) > latest
}

// check asks whether Redis has the owner, unless it is being asked.
func (l *Lease) check(deadline mono.Time) {
	l.mu.Lock()
	busy := l.checking
	l.checking = true
	l.mu.Unlock()
	if busy {
		return
	}
	l.keeper.send(&transport.Call{
		Command: l.object.Check(l.object, l.owner), Deadline: deadline, Patience: checkPatience,
		Then: func(c *transport.Call) bool {
			found := c.Err == nil && c.Reply.Found()
			l.mu.Lock()
			if l.checking = false; found {
				l.confirmed = max(l.confirmed, c.Sent)
			}
			l.mu.Unlock()
			if c.Err == nil && !found {
				l.gone()
			}
			return false
		},
	})
}

// missing follows up an owner that was found gone, once its users have been told.
func (k *Keeper) missing(o protocol.Object, owner string, confirmed mono.Time) {
	if _, suspect := k.transport.Suspect(o.Key); confirmed >= suspect {
		k.transport.Doubt(o.Key) // no earlier sign explains it, so others may be gone too
	}
	k.Post(o.Release(o, protocol.StandIn(owner), protocol.Plain), patience)
}

// A release is not acknowledged. If it reached a primary that had been replaced,
// the new one would keep the name busy for a lease.
type release struct {
	object protocol.Object
	owner  string
	at     mono.Time
}

func (k *Keeper) remember(o protocol.Object, owner string) {
	if !k.transport.Replaceable() {
		return
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if len(k.unacked) < maxUnacked {
		k.unacked = append(k.unacked, release{o, owner, mono.Now()})
		k.schedule()
	}
}

// Settle sends again the releases that may have gone to a replaced primary, and
// forgets the rest once a later write has been acknowledged. It returns how many are left.
func (k *Keeper) Settle() int {
	k.mu.Lock()
	left, idle := len(k.unacked), !k.settling
	k.settling = k.settling || left > 0
	k.mu.Unlock()
	if left == 0 {
		return 0
	}
	k.resend()
	if !idle {
		return left
	}
	asked := mono.Now()
	k.transport.Send(&transport.Call{Command: lua.Touch(k.probeKey), Patience: patience, Then: func(c *transport.Call) bool {
		k.resend()
		k.mu.Lock()
		defer k.mu.Unlock()
		k.settling = false
		k.unacked = slices.DeleteFunc(k.unacked, func(r release) bool {
			return c.Err == nil && r.at <= asked || asked.Sub(r.at) > lastRepeat
		})
		return false
	}})
	return left
}

func (k *Keeper) resend() {
	_, suspect := k.transport.Suspect(k.probeKey)
	var again []release
	k.mu.Lock()
	for i, r := range k.unacked {
		// One that ended just after the sign may have been sent before it.
		if r.at < suspect.Add(sweepGap) {
			again, k.unacked[i].at = append(again, r), max(mono.Now(), suspect.Add(sweepGap))
		}
	}
	k.mu.Unlock()
	for _, r := range again {
		k.Post(r.object.Release(r.object, r.owner, protocol.Plain), patience)
	}
}
