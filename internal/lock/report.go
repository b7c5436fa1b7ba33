package lock

import (
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/redbaton/redbaton/hold"
	"github.com/redbaton/redbaton/internal/mono"
	"github.com/redbaton/redbaton/internal/primary"
	"github.com/redbaton/redbaton/internal/protocol"
)

// maxBacklog bounds the warnings and events that wait for a slow logger.
const maxBacklog = 10_000

// A reporter calls the user's logger, tracer and meter on behalf of goroutines
// that must not wait for them.
type reporter struct {
	log *slog.Logger

	mu      sync.Mutex
	backlog []func()
	idle    chan struct{} // closed when the backlog is empty; nil if it is
	last    map[string]mono.Time
}

// later calls fn on another goroutine, in order.
func (r *reporter) later(fn func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.backlog = append(r.backlog, fn); r.idle == nil {
		r.idle = make(chan struct{})
		go r.run()
	}
}

// unlessBehind is later for what can come without limit, and so may be dropped.
func (r *reporter) unlessBehind(fn func()) {
	r.mu.Lock()
	behind := len(r.backlog) >= maxBacklog
	r.mu.Unlock()
	if !behind {
		r.later(fn)
	}
}

func (r *reporter) run() {
	for {
		r.mu.Lock()
		backlog := r.backlog
		if r.backlog = nil; backlog == nil {
			close(r.idle)
			r.idle = nil
		}
		r.mu.Unlock()
		if backlog == nil {
			return
		}
		for _, fn := range backlog {
			fn()
		}
	}
}

func (r *reporter) flush() {
	r.mu.Lock()
	idle := r.idle
	r.mu.Unlock()
	if idle != nil {
		<-idle
	}
}

// warn logs msg, unless it did within gap.
func (r *reporter) warn(gap time.Duration, msg string, args ...any) {
	r.mu.Lock()
	now := mono.Now()
	quiet := now.Sub(r.last[msg]) < gap
	if !quiet {
		r.last[msg] = now
	}
	r.mu.Unlock()
	if !quiet {
		r.unlessBehind(func() { r.log.Warn(msg, args...) })
	}
}

// Ended implements [lease.Events].
func (r *reporter) Ended(o protocol.Object, cause error) {
	if errors.Is(cause, hold.ErrLost) {
		r.warn(0, "redbaton: a hold was lost", "kind", o.Kind, "name", o.Name, "error", cause)
	}
}

// RenewalFailed implements [lease.Events]. Such trouble hits every hold at once.
func (r *reporter) RenewalFailed(o protocol.Object, left time.Duration, err error) {
	r.warn(time.Second, "redbaton: a renewal failed and will be tried again", "name", o.Name, "left", left, "error", err)
}

func (r *reporter) deaf(err error) {
	r.warn(0, "redbaton: pub/sub is not working, so waiters poll", "error", err)
}

func (r *reporter) selfDeadlock(o protocol.Object) {
	r.warn(time.Minute, "redbaton: long wait behind one holder in this process, which may be a self-deadlock; to re-enter, pass the newest held context",
		"kind", o.Kind, "name", o.Name)
}

func (r *reporter) primaryChanged(addr string, from, to primary.Status) {
	// A healthy client logs nothing, even if its server is new.
	switch {
	case to.Closed == from.Closed:
	case to.Closed != "" && (from.Used || to.Closed == primary.Full):
		r.warn(0, "redbaton: a primary may have lost keys, and grants nothing for now", "primary", addr, "reason", to.Closed)
	case to.Closed == "" && (from.Used || from.Closed == primary.Full):
		r.unlessBehind(func() { r.log.Info("redbaton: a primary grants again", "primary", addr) })
	}
	if to.Short == from.Short && (to.Needed == from.Needed || !from.Used) {
		return
	}
	args := []any{"primary", addr, "needed", to.Needed, "answering", to.Answering}
	switch {
	case to.Short:
		r.warn(0, "redbaton: a replica does not acknowledge writes", args...)
	case to.Needed < from.Needed:
		r.warn(0, "redbaton: a replica is no longer waited for", args...)
	default:
		r.unlessBehind(func() { r.log.Info("redbaton: the replicas acknowledge writes", args...) })
	}
}
