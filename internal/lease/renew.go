package lease

import (
	"time"

	"github.com/redbaton/redbaton/internal/backoff"
	"github.com/redbaton/redbaton/internal/mono"
	"github.com/redbaton/redbaton/internal/transport"
	"github.com/redbaton/redbaton/lua"
)

const (
	// Most holds are short. A lease with nothing due this soon gets its timer from
	// the sweep, if it is still there, and the gap allows for that being late.
	soon = sweepEvery + time.Second
	// The count in Redis follows re-entry after this long.
	recountAfter = 50 * time.Millisecond
	// A provisional lease is made whole after this long, so that a short hold need not be.
	completeAfter = 2 * time.Millisecond
	// CompletedWithin is how long after the grant that is worth waiting for.
	CompletedWithin = time.Second
	// patience is how long a primary may be silent once a command's time is up.
	patience = 2 * time.Second
)

// renewAfter returns how soon to renew a lease: after a third of it, or sooner
// to leave 26 seconds. Redis Cluster, with its default node timeout of 15
// seconds, can take 24 to replace a primary.
func renewAfter(lease time.Duration) time.Duration {
	return min(lease/3, max(lease-26*time.Second, 4*time.Second))
}

// Bridges returns the longest outage that a renewed lease is sure to outlive.
func Bridges(lease time.Duration) time.Duration { return Trusted(lease) - renewAfter(lease) }

// Watch sets the lease that a user wants renewed, or 0 for none.
func (l *Lease) Watch(user User, period time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if i := l.find(user); i >= 0 {
		l.watch(&l.uses[i], period)
	}
}

// watch needs l.mu.
func (l *Lease) watch(u *Use, period time.Duration) {
	if u.Renew > 0 {
		l.watchers--
	}
	if u.Renew = period; period == 0 {
		l.shorten()
		return // a timer that fires early only sets itself again
	}
	if l.watchers++; l.watchers == 1 || period > l.period {
		l.period = period
	}
	if at := l.confirmed.Add(renewAfter(l.period)); at < l.renewAt || l.watchers == 1 {
		l.renewAt = min(l.renewAt, at)
		l.arm()
	}
}

// shorten renews with no more than the remaining users want, since a holder that
// dies blocks its name for that long. It needs l.mu.
func (l *Lease) shorten() {
	var longest time.Duration
	for i := 0; l.watchers > 0 && longest < l.period && i < len(l.uses); i++ {
		longest = max(longest, l.uses[i].Renew)
	}
	if 0 < longest && longest < l.period {
		l.period, l.extended = longest, true
	}
}

// Limit stops renewal at a time, unless one has been set.
func (l *Lease) Limit(stopAt mono.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.stopAt == mono.Never {
		l.stopAt = stopAt
	}
}

// Wants returns the lease that Redis must be asked for, so that a user who has
// just entered has one of d, or 0 if it has that or renewal has been stopped.
func (l *Lease) Wants(d time.Duration, renewed bool) time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := mono.Now()
	if now >= l.stopAt || renewed && l.watchers > 1 || now.Add(Trusted(d)) <= l.Until() {
		return 0
	}
	return d
}

// Provisional returns the lease that was asked for, if the trust is still that of a
// hand-over and a renewal is worth waiting for.
func (l *Lease) Provisional() time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.provisional || l.ended != nil || mono.Now().Sub(l.born) >= CompletedWithin {
		return 0
	}
	return l.period
}

// count needs l.mu.
func (l *Lease) count() int32 { return int32(max(len(l.uses), 1)) }

// recount has the count written behind, if it differs then. It needs l.mu.
func (l *Lease) recount() {
	if l.count() != l.claim.Count && l.recountAt == mono.Never {
		l.recountAt = mono.Now().Add(recountAfter)
		l.arm()
	}
}

// due returns when to renew next. It needs l.mu.
func (l *Lease) due() mono.Time {
	if l.watchers == 0 || l.renewing || l.renewAt >= l.stopAt && !l.provisional {
		return mono.Never
	}
	return l.renewAt
}

// arm sets the timer for what comes next, or leaves that to the sweep. It needs l.mu.
func (l *Lease) arm() {
	switch d := min(l.due(), l.recountAt, l.Until()).Left(); {
	case l.ended != nil:
	case l.timer != nil:
		l.timer.Reset(d)
	case d < soon:
		l.timer = time.AfterFunc(d, l.tick)
	}
}

func (l *Lease) tick() {
	if l.Err() != nil {
		return
	}
	l.mu.Lock()
	now, period := mono.Now(), l.period
	renew, recount := now >= l.due(), now >= l.recountAt && l.count() != l.claim.Count
	if l.renewing = l.renewing || renew; now >= l.recountAt {
		l.recountAt = mono.Never
	}
	l.arm()
	l.mu.Unlock()
	if renew {
		l.renew(period)
	} else if recount {
		l.resync()
	}
}

// renew makes one attempt. Each failure comes back here, to be reported and paced.
func (l *Lease) renew(period time.Duration) {
	c := l.update(period, 0, min(period/3, patience), func(c *transport.Call) {
		l.mu.Lock()
		l.renewing, l.renewAt = false, c.Sent.Add(renewAfter(period))
		if c.Err != nil {
			pause := min(max(l.Until().Left()/16, 10*time.Millisecond), 500*time.Millisecond)
			l.renewAt = mono.Now().Add(backoff.Delay(0, pause, pause))
		}
		l.arm()
		users, failed := l.users(), c.Err != nil && l.ended == nil
		l.mu.Unlock()
		if failed {
			for _, u := range users {
				u.RenewalFailed(c.Err)
			}
			l.keeper.renewalFailed(l.object, l.Until().Left(), c.Err)
		}
	})
	l.keeper.send(c)
}

// Update returns a call, for the caller to send, that sets the count and makes the
// lease last at least d. When it has ended, [Lease.Err] tells whether the owner was there.
func (l *Lease) Update(d time.Duration, deadline mono.Time, patience time.Duration) *transport.Call {
	return l.update(d, min(deadline, l.Until()), patience, nil)
}

func (l *Lease) update(d time.Duration, deadline mono.Time, patience time.Duration, then func(*transport.Call)) *transport.Call {
	l.mu.Lock()
	l.claim.Count, l.extended = l.count(), l.extended || d > l.period
	claim := l.claim
	l.mu.Unlock()
	c := transport.NewCall(l.object.Renew(l.object, l.owner, d, claim), deadline, patience)
	c.Then = func(c *transport.Call) bool {
		if l.absorb(c, d, claim); then != nil {
			then(c)
		}
		return false
	}
	return c
}

// absorb takes in an update that has ended.
func (l *Lease) absorb(c *transport.Call, d time.Duration, claim lua.Claim) {
	if l.Err() != nil {
		return
	}
	held, sole := c.Reply.Held()
	if c.Err == nil && !held {
		l.gone()
		return
	}
	l.mu.Lock()
	if c.Err == nil && l.ended == nil {
		l.sole, l.confirmed = sole, max(l.confirmed, c.Sent)
		if d > 0 {
			l.trust.Store(int64(max(l.Until(), c.Sent.Add(Trusted(d)))))
			l.provisional = l.provisional && d < l.period
			l.arm()
		}
	}
	// If it arrives late, it sets a count that may be out of date by then. If it
	// failed, Redis may lack one that no renewal will bring.
	mend := (c.Unsure || c.Err != nil && d == 0) && !l.mending
	stale := c.Err == nil && l.claim != claim // another update may have come first
	l.mending = l.mending || mend
	l.mu.Unlock()
	if stale {
		l.resync()
	}
	if mend {
		l.keeper.repeat(0, func(last bool) {
			l.mu.Lock()
			l.mending = !last
			l.mu.Unlock()
			l.resync()
		})
	}
}

// resync sets the claim in the background.
func (l *Lease) resync() {
	if l.Until() != 0 {
		l.keeper.send(l.update(0, min(l.Until(), mono.Now().Add(patience)), patience, nil))
	}
}

// gone is for when Redis has answered that it lacks the owner.
func (l *Lease) gone() {
	if l.Until() == 0 {
		return // released meanwhile
	}
	_ = l.Lose(ErrGone) // it returns the cause
	l.mu.Lock()
	confirmed := l.confirmed
	l.mu.Unlock()
	l.keeper.missing(l.object, l.owner, confirmed)
}
