package rjob

import (
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"time"

	"github.com/redbaton/redbaton/hold"
	"github.com/redbaton/redbaton/internal/lock"
	"github.com/redbaton/redbaton/lua"
)

const (
	doneSpace = "once-done"
	maxWindow = 10 * lock.MaxLease
	// A release that runs in the background could outlast so little of a window.
	// The next caller would then take its lock for a call in progress.
	nearlyOver = time.Second
)

// Once is for package redbaton, which documents it.
func Once(ctx context.Context, e *lock.Engine, name string, window time.Duration, fn func(context.Context) error) (ran bool, err error) {
	if err := checkOnce(name, window, fn == nil); err != nil {
		return false, err
	}
	end := e.Telemetry.Once(ctx, name)
	ran, err = true, ErrPanicked // unless it returns
	defer func() { end(ran, err) }()
	_, ran, err = once{e: e, name: name}.do(ctx, window, func(ctx context.Context) (string, error) { return "", fn(ctx) })
	return ran, err
}

func checkOnce(name string, window time.Duration, noFunc bool) error {
	if window < time.Millisecond || window > maxWindow {
		return lock.Invalid("the window is %v; it must be from 1ms to 10 years", window)
	}
	return check(name, noFunc)
}

// A once is a lock, held while the function runs, and a record of success. The
// two keys may be on different shards. Success is recorded before the release,
// so a caller who reads the record after its own grant cannot miss one.
type once struct {
	e      *lock.Engine
	name   string
	result bool // read the stored result too
}

func (o once) key() string { return o.e.Key(doneSpace, o.name) }

func (o once) read(ctx context.Context, command func(string, bool) lua.Command) (lua.OnceRecord, error) {
	reply, err := o.e.Exec(ctx, command(o.key(), o.result), lock.InspectRetry)
	return reply.OnceRecord(), err
}

// do runs fn and stores what it returns, or else returns what an earlier call stored.
func (o once) do(ctx context.Context, window time.Duration, fn func(context.Context) (string, error)) (stored string, ran bool, err error) {
	h, record, err := o.enter(ctx)
	if errors.Is(err, hold.ErrNotAcquired) {
		// The holder may have finished since the read, or be a repeat on its way out.
		h, record, err = o.enter(ctx)
	}
	switch {
	case errors.Is(err, hold.ErrNotAcquired):
		return "", false, hold.ErrInProgress
	case h == nil:
		return record.Result, false, lock.NotRun(ctx, err)
	}
	concluded := false
	defer func() {
		if !concluded {
			if lost := h.Finish(ctx); lost != nil && ran {
				err = errors.Join(err, lost)
			}
		}
	}()

	switch record, err = o.read(ctx, lua.ReadOnce); {
	case err != nil, record.Done:
		return record.Result, false, lock.NotRun(ctx, err)
	case h.Bound().Err() != nil:
		return "", false, lock.NotRun(h.Bound(), lock.Interrupted(h.Bound(), nil))
	}
	result, err := fn(h.Bound())
	if err != nil {
		return "", true, err
	}
	concluded = true
	return "", true, h.Conclude(ctx, lua.RecordOnce(o.key(), window, rand.Text()[:10], result), window <= nearlyOver)
}

// enter tries the lock and reads the record in one round trip. It returns the
// hold, or a record of success, or an error.
func (o once) enter(ctx context.Context) (*lock.Held, lua.OnceRecord, error) {
	var (
		h       *lock.Held
		refused error
		tried   = make(chan struct{})
	)
	go func() {
		defer close(tried)
		var r lock.Request
		r.Kind, r.Name = hold.Once, o.name
		h, refused = o.e.Acquire(ctx, &r)
	}()
	record, err := o.read(ctx, lua.PeekOnce)
	if err == nil && !record.Done {
		<-tried
		return h, record, refused
	}

	giveBack := func() {
		if <-tried; h != nil {
			_ = h.Finish(ctx) // nothing ran under it
		}
	}
	if record.Left <= nearlyOver {
		giveBack()
		return nil, record, err
	}
	// ForgetOnce can wait only for a grant that has been made. But trouble with the
	// lock's shard must not hold up a repeat.
	select {
	case <-tried:
	case <-time.After(settle):
	}
	go giveBack()
	return nil, record, err
}

// OnceStatus is what Redis knew of a name of Once at about one moment. If it is
// neither running nor done, the next call runs.
type OnceStatus struct {
	Running  bool          // a call is in progress
	Done     bool          // a call has succeeded, and its window has not ended
	TimeLeft time.Duration // of the window, if it is done
}

// look returns the holders of the lock, and the record as it was after that.
func (o once) look(ctx context.Context) ([]hold.Holder, lua.OnceRecord, error) {
	state, err := o.e.State(ctx, hold.Once, o.name)
	if err != nil {
		return nil, lua.OnceRecord{}, err
	}
	record, err := o.read(ctx, lua.PeekOnce)
	return state.Holders, record, err
}

// ReadOnceStatus is for package redbaton.
func ReadOnceStatus(ctx context.Context, e *lock.Engine, name string) (OnceStatus, error) {
	holders, record, err := once{e: e, name: name}.look(ctx)
	if err != nil {
		return OnceStatus{}, err
	}
	return OnceStatus{Running: len(holders) > 0 && !record.Done, Done: record.Done, TimeLeft: record.Left}, nil
}

// ForgetOnce is for package redbaton, which documents it.
func ForgetOnce(ctx context.Context, e *lock.Engine, name string) (err error) {
	end := e.Telemetry.Forget(ctx, name)
	defer func() { end(err) }()
	o := once{e: e, name: name}
	leaving, record, err := o.look(ctx)
	if err != nil || !record.Done {
		return err
	}
	if _, err := e.Exec(ctx, lua.ForgetOnce(o.key(), record.ID), lock.InspectRetry); err != nil {
		return err
	}
	// Whoever held the lock beside a record is about to release it. Until then the
	// next call would seem to be in progress.
	for began := time.Now(); len(leaving) > 0 && time.Since(began) < lock.InspectRetry; {
		state, err := e.State(ctx, hold.Once, name)
		stays := slices.ContainsFunc(state.Holders, func(h hold.Holder) bool { return h.ID == leaving[0].ID })
		if err != nil || !stays || e.Sleep(ctx, 10*time.Millisecond) != nil {
			break
		}
	}
	return nil
}
