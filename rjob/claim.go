package rjob

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/redbaton/redbaton/hold"
	"github.com/redbaton/redbaton/internal/backoff"
	"github.com/redbaton/redbaton/internal/lock"
	"github.com/redbaton/redbaton/internal/schedule"
	"github.com/redbaton/redbaton/lua"
)

const (
	recordSpace = "job-record"
	// A run younger than this is waited for rather than skipped over.
	settle = 100 * time.Millisecond
	// A tick further ahead of the server's clock would block those before it.
	maxAhead = time.Minute
	// An instance that stands still for longer has been suspended, or its clock
	// has been set. It must be well above clockCheck.
	maxAbsence = 2 * time.Minute

	minPause, maxPause = time.Millisecond, 250 * time.Millisecond
	looks, lastLook    = 8, 32 * time.Second
)

var (
	errBlocked   = errors.New("the job's lock stayed busy with no run on record")
	errSuspended = errors.New("this instance was suspended, or its clock jumped, past the time for the tick")
)

// A claim is one instance's pursuit of one tick.
type claim struct {
	*Job
	tick, next time.Time // tick is zero if only a crashed run or a trigger is sought
	override   string    // of the plan that those come from
	scheduled  bool      // called from Run
	resuming   bool      // at the start of Run

	id            string
	since, giveUp time.Time
	awake         time.Time // when it last made a step; at first, when it should have
	pending       bool      // a start was sent, and its outcome is unknown
	seen          bool      // the tick has started elsewhere
	unfinished    bool      // and has no outcome yet
	leave         func()    // gives up its place among the client's claims, before any of the user's code

	rescheduled bool // it goes on under another schedule
	superseded  bool // by another schedule
	ran         bool
	result      error
	busyUntil   time.Time // when a long run of this instance's ended
}

// begin starts the pursuit afresh.
func (c *claim) begin() {
	c.id, c.since = rand.Text()[:16], c.now()
	c.aim(c.next)
}

// aim sets the next tick, and with it the time to give up.
func (c *claim) aim(next time.Time) {
	c.next, c.giveUp = next, next
	if limit := c.since.Add(lock.MaxTrouble); c.giveUp.IsZero() || !c.scheduled && limit.Before(c.giveUp) {
		c.giveUp = limit
	}
}

// pursue goes on until the tick has started somewhere, is skipped or is missed.
// Its error is never the function's.
func (c *claim) pursue(ctx context.Context) (ran bool, err error) {
	c.begin()
	for pauses := 0; ; pauses++ {
		var done bool
		done, err = c.step(ctx)
		now := c.now()
		if done || c.fatal(ctx, err) || !now.Before(c.giveUp) && (err != nil || now.Sub(c.since) > backlog) {
			if !done && err == nil {
				err = fmt.Errorf("%w: %w", hold.ErrNotAcquired, errBlocked)
			}
			break
		}
		if stop := c.e.Sleep(ctx, backoff.Delay(pauses, minPause, maxPause)); stop != nil {
			err = errors.Join(stop, err)
			break
		}
	}

	if c.pending {
		c.e.Post(lua.EndJob(c.key(), c.id, string(Missed), 0, "", c.next), lock.MaxTrouble)
	}
	if err != nil && ctx.Err() != nil && !errors.Is(err, ctx.Err()) {
		err = lock.Interrupted(ctx, err) // a start is seen through whatever ctx does
	}
	stopped := ctx.Err() != nil || errors.Is(err, hold.ErrClosed)
	if err != nil && (!stopped || c.pending) && !c.tick.IsZero() && !c.seen {
		c.e.Telemetry.Ticks(ctx, c.name, missed, 1)
		c.report(c.tick, fmt.Errorf("%w: %w", ErrMissed, err))
	}
	return c.ran, err
}

// attend pursues the tick, and looks again now and then if another instance has
// marked it as started. If that one never hears so and stops, it gives it back.
func (c *claim) attend(ctx context.Context, p *plan) error {
	_, err := c.pursue(ctx)
	for look := 0; c.unfinished && !c.ran && look < looks && err == nil; look++ {
		pause := backoff.Delay(look, maxPause, lastLook)
		if c.superseded || !c.next.IsZero() && c.next.Sub(c.now()) <= pause {
			break
		}
		if slept, _ := c.sleep(ctx, p, pause); !slept {
			break
		}
		_, err = c.pursue(ctx)
	}
	return err
}

func (j *Job) key() string { return j.e.Key(recordSpace, j.name) }

// suspended reports whether the instance has slept through the time for its tick.
// An outage does not count, since the claim goes on making steps.
func (c *claim) suspended() bool {
	if !c.scheduled || c.catchUp || c.tick.IsZero() {
		return false
	}
	now := c.now()
	if now.Sub(c.awake) > maxAbsence {
		return true
	}
	c.awake = now
	return false
}

// obey reports whether the claim may go on under p, the plan on record.
func (c *claim) obey(p *plan) bool {
	if p.override != c.override {
		if c.superseded = c.resuming || c.tick.IsZero() || !p.has(c.tick); c.superseded {
			return false
		}
		c.override, c.rescheduled = p.override, true
		c.aim(p.next(c.tick))
	}
	return true
}

// passedInPause reports whether the job was resumed well after the tick, which an
// instance that was cut off or asleep meanwhile is still pursuing.
func (c *claim) passedInPause(r *lua.JobRecord) bool {
	return c.scheduled && !r.Taken && !c.pending && !c.rescheduled && !r.Since.IsZero() &&
		c.now().Sub(c.tick) > r.Now.Sub(r.Since)+overslept
}

// step looks at the record once, and acts on it.
func (c *claim) step(ctx context.Context) (done bool, err error) {
	if c.leave, err = c.e.Admit(ctx, c.name, c.key()); err != nil {
		return false, err
	}
	defer c.leave()
	reply, err := c.e.Exec(ctx, lua.ReadJob(c.key(), c.tick, c.id), 0)
	late := c.suspended()
	if err != nil {
		return late && !c.seen, err
	}
	record := reply.JobRecord()
	if !c.obey(c.adopt(ctx, &record)) {
		return true, nil
	}
	if c.resuming && !c.tick.IsZero() && !c.pending && c.tick.Before(record.Since) {
		c.tick = time.Time{} // it passed during a pause, or under another schedule
		return false, nil
	}

	running := record.Outcome == string(Running)
	latest := record.Tick.Equal(c.tick) && !record.Triggered
	// A tick that was given back is still on record. Otherwise the record has been lost.
	forgotten := c.seen && !record.Taken && !latest
	spare := c.scheduled && c.tick.IsZero()
	triggered := spare && (record.Asked > record.Served || running && record.Triggered && record.Claim == c.id)
	c.seen, c.unfinished = record.Taken, record.Taken && running && (latest || spare && record.Triggered)
	switch ahead := c.tick.Sub(record.Now); {
	case triggered:
	case forgotten, c.resuming && record.Tick.IsZero(), record.Taken && (!running || c.attempts == 1 || record.Paused):
		return true, nil
	case record.Paused, c.passedInPause(&record):
		c.leave()
		c.e.Telemetry.Ticks(ctx, c.name, paused, 1)
		return true, nil
	case late && !record.Taken:
		return true, errSuspended
	case ahead > maxAhead:
		return true, lock.Invalid("the tick is %v ahead of the server's clock; the limit is %v", ahead.Round(time.Second), maxAhead)
	}

	h, lease, err := c.acquire(ctx)
	switch {
	case err == nil:
		return c.start(ctx, h, lease, &record, triggered)
	case !errors.Is(err, hold.ErrNotAcquired):
		return false, err
	case record.Taken:
		// Waiting for the run to end or crash, until the next tick's claim takes that over.
		return !c.scheduled || !c.now().Before(c.giveUp), nil
	case !running || record.Now.Sub(record.Started) < settle:
		return false, nil
	case latest:
		// This claim's own start, which it gave up on. The release is on its way.
		return false, nil
	}

	// The lock may instead be a provisional claim that has yet to find the run crashed.
	if alive, err := holds(ctx, c.e, c.name, record.Holder); !alive {
		return false, err
	}
	c.leave()
	c.e.Telemetry.Ticks(ctx, c.name, skipped, 1)
	c.report(c.tick, ErrSkipped)
	c.tick = time.Time{} // that run may have crashed, or may yet
	return !c.scheduled || c.attempts == 1, nil
}

// start marks a crashed tick as started, or else the trigger or the claim's tick, and runs that.
func (c *claim) start(ctx context.Context, h *lock.Held, lease time.Duration, record *lua.JobRecord, triggered bool) (done bool, err error) {
	p := c.plan.Load()
	s := &lua.JobStart{
		Tick: c.tick, Next: c.next, Triggered: triggered, Claim: c.id, Holder: h.ID(),
		Previous: record.Holder, Revision: record.Revision, Attempts: c.attempts, Schedule: p.code.String(), Zone: schedule.ZoneName(c.zone),
		// The lock was granted after the record was read, so it lasts at least this long.
		NotAfter: record.Now.Add(lease),
	}
	if record.Paused {
		s.Attempts = 1
	}
	if triggered {
		if s.Tick = record.Now; p.has(s.Tick) {
			s.Tick = s.Tick.Add(time.Millisecond) // the function may tell its runs apart by their ticks
		}
	}
	// Once the mark is made the others stop watching, so ctx must not prevent the run.
	c.pending = true
	// The record's primary may be closed to grants for as long as the lease lasts.
	// If the lock lapsed meanwhile, the others would take the mark for a crash.
	longer := max(lease, 2*provisional)
	prolong := time.AfterFunc(min(lease/2, lease-3*used(h, lease)), func() { _ = h.Extend(h.Context(), longer) })
	// Until NotAfter, a copy of the mark that is given up on could still arrive.
	reply, err := c.e.Exec(h.Context(), lua.StartJob(c.key(), s), max(lease, provisional))
	prolong.Stop()
	started := reply.JobStarted()
	tick := started.Tick
	if !tick.IsZero() {
		// On the provisional lease, the run would not outlast trouble that a hold should.
		err = h.Extend(h.Context(), c.e.Watchdog)
	}
	if h.Context().Err() != nil && !errors.Is(err, hold.ErrClosed) {
		err = fmt.Errorf("%w: the claim was not confirmed in time", hold.ErrUnavailable)
	}
	if err != nil {
		tick = time.Time{}
	} else if !tick.IsZero() {
		h.Watch()
	}
	c.leave()
	if !started.Crashed.IsZero() {
		c.report(started.Crashed, ErrCrashed)
	}
	if tick.IsZero() {
		_ = h.Release(ctx) // or else it lapses in a moment
		done = err == nil && !started.Stale
		c.pending = !done
		return done, err
	}

	c.pending = false
	if started.Triggered || !tick.Equal(c.tick) {
		_ = c.run(ctx, h, tick.In(c.next.Location()), started.Triggered) // reported, but not the caller's tick
		c.begin()
		c.awake = c.since
		return c.tick.IsZero(), nil
	}
	c.ran, c.result = true, c.run(ctx, h, c.tick, false)
	return true, nil
}
