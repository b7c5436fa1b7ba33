package rjob

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"strings"
	"time"

	"github.com/redbaton/redbaton/hold"
	"github.com/redbaton/redbaton/internal/lock"
	"github.com/redbaton/redbaton/internal/telemetry"
	"github.com/redbaton/redbaton/lua"
)

const maxErrorText = 512

var errGoexit = errors.New("redbaton: a run called runtime.Goexit")

// run calls the function, again if it may retry, records the outcome and releases h.
func (c *claim) run(ctx context.Context, h *lock.Held, tick time.Time, triggered bool) (err error) {
	held := h.Bound() // the caller of RunTick sets the limits itself
	if c.scheduled {
		held = h.Context()
	}
	var (
		began  = time.Now()
		work   context.Context
		period telemetry.Period // zero between attempts
	)
	endAttempt := func() {
		if period.IsZero() {
			return
		}
		c.e.Telemetry.EndRun(work, c.name, &period, err)
		if period = (telemetry.Period{}); err != nil {
			c.report(tick, err)
		}
	}
	defer func() {
		if err = c.conclude(ctx, h, tick, time.Since(began), err); err == nil {
			c.succeeded(work, time.Now())
		}
		c.e.Telemetry.Ticks(work, c.name, telemetry.OutcomeOfRun(err), 1)
		endAttempt()
	}()

	for attempt := 1; ; attempt++ {
		work, period = c.e.Telemetry.Run(held, c.name, tick, attempt, triggered)
		err = errGoexit
		if err = c.call(ctx, work, h, tick); err == nil || attempt >= c.tries || !c.mayRetry(ctx, h, c.backoff) {
			return err
		}
		if endAttempt(); !c.awaitRetry(ctx, h, triggered) {
			return err
		}
	}
}

// call calls the function once. Its context ends with work, at the timeout, or
// the grace period after ctx.
func (c *claim) call(ctx, work context.Context, h *lock.Held, tick time.Time) (err error) {
	work, cancel := context.WithCancelCause(work)
	defer cancel(nil)
	ended := work.Done()
	defer context.AfterFunc(ctx, func() {
		select {
		case <-time.After(c.grace):
			cancel(context.Cause(ctx))
		case <-ended:
		}
	})()
	if c.timeout > 0 {
		var expire func()
		work, expire = context.WithTimeout(work, c.timeout)
		defer expire()
	}

	defer func() {
		if v := recover(); v != nil {
			err = fmt.Errorf("%w: %v\n%s", ErrPanicked, v, debug.Stack())
		}
	}()
	if err = c.fn(h.Guard(work), tick); err != nil {
		_ = err.Error() // a nil pointer in an error panics here, in time to be recovered
	}
	return err
}

// mayRetry reports whether a retry after d would come before the next tick.
func (c *claim) mayRetry(ctx context.Context, h *lock.Held, d time.Duration) bool {
	p, now, from := c.plan.Load(), c.now(), c.tick
	if from.IsZero() || !c.scheduled && c.since.After(from) {
		from = c.since
	}
	next := p.next(later(from, p.since, now))
	return ctx.Err() == nil && h.Context().Err() == nil && (next.IsZero() || next.Sub(now) > d)
}

// awaitRetry waits out the back-off with the job held, and reports whether to retry.
func (c *claim) awaitRetry(ctx context.Context, h *lock.Held, triggered bool) bool {
	for began, left := time.Now(), c.backoff; left > 0; left = c.backoff - time.Since(began) {
		p := c.plan.Load()
		if !c.mayRetry(ctx, h, left) {
			return false
		}
		select {
		case <-time.After(left):
		case <-p.replaced:
		case <-ctx.Done():
		case <-h.Context().Done():
		}
	}
	record, _ := c.refresh(ctx) // the hold is enough to go on if Redis does not answer
	return (triggered || !record.Paused) && c.mayRetry(ctx, h, 0)
}

// conclude records the result of a run and releases h. It adds a loss to the result.
func (c *claim) conclude(ctx context.Context, h *lock.Held, tick time.Time, took time.Duration, err error) error {
	if took > settle {
		c.busyUntil = c.now()
	}
	if cause := context.Cause(h.Context()); errors.Is(cause, hold.ErrLost) && !errors.Is(err, hold.ErrLost) {
		err = errors.Join(err, cause)
	}
	outcome, text := Succeeded, ""
	if err != nil {
		outcome, text = Failed, clip(err)
	}
	switch end := h.Conclude(ctx, lua.EndJob(c.key(), c.id, string(outcome), took, text, c.Next()), true); {
	case errors.Is(err, hold.ErrLost):
	case errors.Is(end, hold.ErrLost):
		err = errors.Join(err, end)
	case end != nil:
		c.e.Log.Warn("redbaton: the outcome of a run is not on record", "job", c.name, "tick", tick, "error", end)
	}
	return err
}

// clip returns as much of err's text as is worth storing.
func clip(err error) string {
	text := err.Error()
	return strings.ToValidUTF8(text[:min(len(text), maxErrorText)], "")
}
