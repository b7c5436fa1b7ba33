package lock

import (
	"errors"
	"fmt"
	"time"

	"github.com/redbaton/redbaton/hold"
	"github.com/redbaton/redbaton/internal/backoff"
	"github.com/redbaton/redbaton/internal/mono"
	"github.com/redbaton/redbaton/internal/transport"
	"github.com/redbaton/redbaton/internal/wait"
)

// errUnfinished is a refusal from a script that had more to clear away, so the name may be free.
var errUnfinished = fmt.Errorf("%w", hold.ErrNotAcquired)

// gather takes the members of a multi-lock, and reports whether it had to wait.
// It waits for a name only while it holds none that sorts later, so two callers
// cannot deadlock. Whatever it has not waited for it tries all at once.
func (a *acquisition) gather() (waited bool, err error) {
	n, first := len(a.members), a.object(0)
	if first.Traits().Foreign {
		return a.gatherShared()
	}
	key, _ := a.e.queueOf(first, a.request.claim())
	busy := a.queues.Waiting(key) && !a.wait.IsTry()
	for next := 0; next < n; next++ {
		if !busy && next < n-1 {
			if next, err = a.tryFrom(next); err == nil {
				break
			}
			if a.over(err) {
				return waited, err
			}
			// What has been given back must be free before this call waits for others.
			a.held.giveBack(a.ctx, next, wait.TryPatience)
		}
		busy, waited = false, true
		if err = a.take(next, &a.wait); err != nil {
			return waited, err
		}
	}
	return waited, nil
}

// tryFrom tries the members from first on that it lacks, in one round trip. It returns the
// index of the first that it did not get, and why. It may have got some behind that.
func (a *acquisition) tryFrom(first int) (stop int, why error) {
	members, once := a.members, a.wait.Within(0)
	deadline, patience := once.Limits()
	askers, errs := make([]*asker, len(members)), make([]error, len(members))
	var calls []*transport.Call
	for i := first; i < len(members); i++ {
		if members[i].hasLease() {
			continue
		}
		k := new(asker)
		a.prepareAsker(k, i)
		var nested bool
		if nested, errs[i] = a.reenter(&members[i], k.target(), &once); !nested {
			askers[i], calls = k, append(calls, k.try(deadline, patience))
		}
	}
	a.e.sendAll(calls)

	var undoing []<-chan struct{}
	stop = len(members)
	for i := first; i < len(members); i++ {
		if k := askers[i]; k != nil {
			var undone <-chan struct{}
			if undone, errs[i] = k.tried(a.ctx, &members[i]); undone != nil {
				undoing = append(undoing, undone)
			}
		}
		if errs[i] != nil && why == nil {
			stop, why = i, errs[i]
		}
	}
	if undoing != nil {
		within(brief, undoing...)
	}
	return stop, why
}

// A shared multi-lock keeps some members while it waits for the others only this
// long, at first and at most.
const minStandoff, maxStandoff = 10 * time.Millisecond, 500 * time.Millisecond

// gatherShared is gather beside other software, which takes names in any order,
// and keeps them while it waits. So this waits without limit only while it holds
// nothing, for the name that was in its way: the other side is likely to take
// that one first. For the rest it waits a little longer in each round, so that
// names which are never free together do not starve it.
func (a *acquisition) gatherShared() (waited bool, err error) {
	members, busy := a.members, -1
	for i := 0; i < len(members) && busy < 0 && !a.wait.IsTry(); i++ {
		if key, _ := a.e.queueOf(a.object(i), a.request.claim()); a.queues.Waiting(key) {
			busy = i // a try would pass those who wait in this process
		}
	}
	if busy < 0 {
		if busy, err = a.tryFrom(0); err == nil || a.over(err) {
			return false, err
		}
	}
	for round := 0; ; round++ {
		a.held.giveBack(a.ctx, 0, wait.TryPatience)
		if err = a.take(busy, &a.wait); err != nil {
			return true, err
		}
		if busy, err = a.tryFrom(0); err == nil || a.over(err) {
			return true, err
		}
		short := a.wait.Within(mono.Now().Add(backoff.Delay(round, minStandoff, maxStandoff)))
		for err = nil; busy < len(members); busy++ {
			if !members[busy].hasLease() {
				if err = a.take(busy, &short); err != nil {
					break
				}
			}
		}
		if err == nil || a.over(err) {
			return true, err
		}
	}
}

// over reports whether a multi-lock must give up after a try that ended with err.
func (a *acquisition) over(err error) bool {
	timeUp := mono.Now() >= a.wait.Until() && !errors.Is(err, errUnfinished)
	return a.ctx.Err() != nil || timeUp || errors.Is(err, hold.ErrLost)
}
