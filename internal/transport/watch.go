package transport

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redbaton/redbaton/hold"
	"github.com/redbaton/redbaton/internal/mono"
	"github.com/redbaton/redbaton/internal/pool"
	"github.com/redbaton/redbaton/internal/primary"
	"github.com/redbaton/redbaton/internal/rediserr"
	"github.com/redbaton/redbaton/internal/slot"
	"github.com/redbaton/redbaton/lua"
)

// A watch guards the state of one primary, and reports its changes.
type watch struct {
	ctx      context.Context // ends at Close
	cfg      Config
	router   *Router
	node     *node
	pool     *pool.Pool
	needed   atomic.Int32 // a copy, for choosing a lane
	sight    atomic.Int32
	counting atomic.Bool // a recount is under way

	mu       sync.Mutex
	state    *primary.State
	reported primary.Status
	noInfo   bool // the server hangs up on it
	slot     int  // the first that it serves, or -1
	lastUsed mono.Time
	probing  bool
	opening  bool // a timer will report that it has opened
}

func newWatch(ctx context.Context, r *Router, n *node, p *pool.Pool, cfg Config) *watch {
	return &watch{ctx: ctx, cfg: cfg, router: r, node: n, pool: p, state: primary.New(cfg.Primary), slot: -1}
}

// change calls fn on the state, and sees to what follows from it.
func (w *watch) change(fn func(s *primary.State, now mono.Time)) {
	w.mu.Lock()
	now, suspect := mono.Now(), w.state.Suspect()
	fn(w.state, now)
	w.report(now)
	if until, _ := w.state.Closed(now); until != 0 && until != mono.Never && !w.opening {
		w.opening = true
		time.AfterFunc(until.Sub(now), func() { w.change(func(*primary.State, mono.Time) { w.opening = false }) })
	}
	if wanted, _ := w.state.Watch(); wanted && !w.probing && now.Sub(w.lastUsed) < probeFor {
		w.probing = w.router.spawn(w.probe)
	}
	suspicious := w.state.Suspect() != suspect
	w.mu.Unlock()
	if suspicious {
		w.cfg.Suspicious()
	}
}

// report needs w.mu.
func (w *watch) report(now mono.Time) {
	if from, to := w.reported, w.state.Status(now); to != from {
		w.reported = to
		w.needed.Store(int32(to.Needed))
		w.cfg.Changed(w.node.address(), from, to)
	}
}

func (w *watch) trailer(c *pool.Conn, confirm bool) trailer {
	w.mu.Lock()
	w.lastUsed = mono.Now()
	plan, info := w.state.Plan(w.lastUsed, !c.Used(), confirm), !w.noInfo
	w.mu.Unlock()
	return newTrailer(plan, info)
}

func (w *watch) observe(c *pool.Conn, info primary.Info, sent mono.Time) (replaced bool) {
	w.see(info.Shown)
	w.change(func(s *primary.State, now mono.Time) {
		if c.Used() {
			replaced = s.Observe(info, sent, now)
		} else if replaced = s.ObserveFresh(info, sent, now); c.Fresh() && !w.router.IsCluster() {
			// An earlier dial proves nothing, nor does that of a cluster client, whose address is given.
			s.Reached(sent, now)
		}
	})
	return replaced
}

func (w *watch) seeMembers(members primary.Members) (isPrimary bool) {
	w.change(func(s *primary.State, now mono.Time) {
		isPrimary, w.slot = s.SeeMembers(members, now), members.Self().Slot
	})
	return isPrimary
}

func (w *watch) acknowledged(a primary.Ack) {
	w.change(func(s *primary.State, now mono.Time) { s.Acknowledged(a, now) })
}

func (w *watch) broke() { w.change(func(s *primary.State, now mono.Time) { s.Broke(now) }) }
func (w *watch) doubt() { w.change(func(s *primary.State, now mono.Time) { s.Doubt(now) }) }

func (w *watch) hideInfo() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.noInfo = true
}

func (w *watch) waits() bool { return w.needed.Load() > 0 }

func (w *watch) suspect() mono.Time {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.sight.Load() == scripts {
		return max(w.state.Suspect(), mono.Now().Add(-backendCheckAfter))
	}
	return w.state.Suspect()
}

func (w *watch) shown() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.state.Shown()
}

func (w *watch) seen() bool { return w.suspect() != 0 }

func (w *watch) status() (status primary.Status, seen bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.state.Status(mono.Now()), w.state.Suspect() != 0
}

func (w *watch) isFull() bool {
	status, _ := w.status()
	return status.Closed == primary.Full
}

// standing returns the acknowledgements needed, and whether all else is well.
func (w *watch) standing() (need int, well bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.state.Need(), w.state.Well(mono.Now()) && !w.asksBackends()
}

// weigh returns the verdict on a pipeline whose trailer has been taken in.
func (w *watch) weigh(t trailer, wrote bool) verdict {
	w.mu.Lock()
	defer w.mu.Unlock()
	now, need, acked := mono.Now(), w.state.Need(), t.acked()
	until, why := w.state.Closed(now)
	closed := verdict{opens: until, grantsOnly: true}
	if why != "" {
		closed.err = rediserr.Unavailable(w.node.describe(w.state.Explain(why)))
	}
	short := func(text string) error {
		return fmt.Errorf("%w: %w", hold.ErrNotReplicated, w.node.describe(errors.New(text)))
	}
	switch {
	case !wrote:
	case w.state.Unproven(now):
		return verdict{err: short("it has no replica, and may have been replaced"), opens: now.Add(probeEvery / 8)}
	case acked < need && t.Acks < need,
		!t.Count && w.state.Plan(now, false, true).Count,
		(!t.Info || !t.Members) && w.state.Returning(now):
		return verdict{err: errAgain}
	case acked < need:
		return verdict{err: short(fmt.Sprintf("%d of %d answered", acked, need))}
	case why == "" && !w.reported.Used:
		w.state.Use()
		w.report(now)
	}
	return closed
}

// key returns a key of the transport's own on this node. All clients choose the
// same, if the cluster shows its members. Otherwise it lies in slot s.
func (w *watch) key(name string, s int) string {
	key := w.cfg.Prefix + "primary:" + name
	if !w.router.IsCluster() || w.router.isSentinel() {
		return key
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.slot >= 0 {
		s = w.slot
	}
	return key + slot.Tag(s)
}

// date asks how long ago the latest event was first seen, if that is not known.
// After an error the primary stays closed for as long as if it were new.
func (w *watch) date(c *pool.Conn, s int) {
	w.mu.Lock()
	event, placed := w.state.Undated(), w.slot >= 0
	w.mu.Unlock()
	if event == "" {
		return
	}
	ctx := context.Background()
	if w.router.IsCluster() && !w.router.isSentinel() && !placed {
		members := redis.NewStringCmd(ctx, "cluster", "nodes")
		if c.Exchange([]redis.Cmder{members}) == nil {
			w.seeMembers(primary.ParseMembers(members.Val()))
		}
	}
	date := lua.Date(w.key("event", s), event)
	cmd := redis.NewCmd(ctx, date.WithSource()...)
	if c.Exchange([]redis.Cmder{cmd}) == nil {
		age := time.Duration(min(lua.Reply{Value: cmd.Val()}.Int(), 1<<32)) * time.Millisecond
		w.change(func(s *primary.State, now mono.Time) { s.Dated(event, age, now) })
	}
}
