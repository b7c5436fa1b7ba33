package batch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redbaton/redbaton/hold"
	"github.com/redbaton/redbaton/internal/mono"
)

const (
	// ioTimeout replaces the client's own, which may be shorter than a WAIT or absent.
	ioTimeout = 3 * time.Second
	// A node with work is inspected this often.
	inspectEvery = 50 * time.Millisecond
	// A batch that takes this long may be on a primary that is gone.
	stalledAfter = 150 * time.Millisecond
	// After this long a batch yields no more, though its queue may still be growing.
	gatherFor = time.Millisecond

	maxBatch   = 512
	maxFlights = 16 // for each lane
)

// A node is one server, with the calls that wait for it.
type node struct {
	router   *Router
	rdb      *redis.Client
	opt      *redis.Options
	own      *redis.Client // set if the client is not borrowed
	standing standing

	mu sync.Mutex
	// Calls that need WAIT go apart, so that a slow replica holds up no release.
	plain, acked lane
	workers      []*worker
	heard        mono.Time // of the last reply
	broke        error     // of the last batch since then
	silent       bool      // a batch has stalled since then
	used         bool      // since the last inspection
	inspector    *time.Timer
}

type lane struct {
	queue    []*Call
	flights  int  // workers at it, including one that is starting
	aloft    int  // calls that they carry
	starting bool // a worker is on its way to take the queue
	crowded  bool // the last batch had several calls
}

// A worker sends one batch at a time. It stays while the node is in use, since
// a new goroutine would first have to grow its stack.
type worker struct {
	ctx    context.Context
	cancel context.CancelFunc
	wake   chan *lane

	// Guarded by node.mu.
	idle  bool
	calls []*Call // in flight; nil once inspect has taken them away
	since mono.Time
}

func (r *Router) newNode(c singleClient) *node {
	return &node{router: r, rdb: c.WithTimeout(ioTimeout), opt: c.Options()}
}

func (n *node) enqueue(c *Call) {
	l := &n.plain
	if c.Confirm != nil && n.need() > 0 {
		l = &n.acked
	}
	n.mu.Lock()
	if n.router.ctx.Err() != nil {
		n.mu.Unlock()
		c.end(hold.ErrClosed)
		return
	}
	if n.inspector == nil {
		n.inspector = time.AfterFunc(inspectEvery, n.inspect)
	}
	c.queued = 0
	l.queue = append(l.queue, c)
	n.used = true
	if l.ready() {
		n.launch(l)
	}
	n.mu.Unlock()
}

// ready reports whether the queue is worth a batch of its own. A lone call goes
// at once. Under load, batches grow with what is already in flight.
func (l *lane) ready() bool { return len(l.queue) > 0 && len(l.queue) >= min(l.aloft, maxBatch) }

// launch needs n.mu.
func (n *node) launch(l *lane) {
	if l.starting || l.flights >= maxFlights {
		return
	}
	i := slices.IndexFunc(n.workers, func(w *worker) bool { return w.idle })
	if i < 0 {
		w := &worker{wake: make(chan *lane, 1)}
		w.ctx, w.cancel = context.WithCancel(context.Background())
		if !n.router.spawn(func() { n.work(w) }) {
			return // Close is about to inspect the queue
		}
		i, n.workers = len(n.workers), append(n.workers, w)
	}
	l.starting = true
	l.flights++
	n.workers[i].idle = false
	n.workers[i].wake <- l
}

func (n *node) work(w *worker) {
	defer w.cancel()
	var f flight
	for l := range w.wake {
		n.mu.Lock()
		if l.crowded {
			n.gather(l)
		}
		l.starting = false
		taken := min(len(l.queue), maxBatch)
		f.load(l.queue[:taken])
		l.queue = slices.Delete(l.queue, 0, taken)
		l.aloft += taken
		l.crowded = taken > 1
		w.calls, w.since = f.calls, mono.Now()
		if l.ready() {
			n.launch(l)
		}
		n.mu.Unlock()

		f.fly(w.ctx, n)

		n.mu.Lock()
		l.flights--
		l.aloft -= taken
		if f.heard {
			n.heard, n.broke, n.silent = mono.Now(), nil, false
		} else if f.broke != nil && !errors.Is(f.broke, context.Canceled) {
			n.broke = f.broke
		}
		w.calls = nil
		// Only inspect cancels a worker, and it has then seen to the calls.
		abandoned := w.ctx.Err() != nil
		if w.idle = !abandoned; abandoned {
			n.retire(w)
		}
		if l.ready() {
			n.launch(l)
		}
		n.mu.Unlock()

		if !abandoned {
			f.land(n)
		}
	}
}

// gather lets the callers that the last batch woke call again, which makes for
// fewer and larger batches. It needs n.mu, and lets go of it meanwhile.
func (n *node) gather(l *lane) {
	until := mono.Now().Add(gatherFor)
	for seen := 0; seen < len(l.queue) && len(l.queue) < maxBatch && mono.Now() < until; {
		seen = len(l.queue)
		n.mu.Unlock()
		runtime.Gosched()
		n.mu.Lock()
	}
}

// retire needs n.mu.
func (n *node) retire(w *worker) {
	n.workers = slices.DeleteFunc(n.workers, func(other *worker) bool { return other == w })
	close(w.wake)
}

// inspect looks after calls that no reply is coming for, whatever the socket
// does, and lets the workers of an idle node go.
func (n *node) inspect() {
	r, now := n.router, mono.Now()
	closed := r.ctx.Err() != nil
	var stuck []*Call
	var stalled bool

	n.mu.Lock()
	heard, why := n.heard, cmp.Or(n.broke, errSilent)
	overdue := func(c *Call) bool {
		if c.queued == 0 {
			c.queued = now // soon enough, and most calls are spared a look at the clock
		}
		return now >= c.Deadline && now >= max(c.queued, heard).Add(c.Patience)
	}
	hopeless := func(c *Call) bool {
		return closed || overdue(c) || stalled && c.ask == nil && r.route(int(c.slot), c.Key) != n
	}
	for _, w := range n.workers {
		stalled = stalled || w.calls != nil && now.Sub(w.since) > stalledAfter
	}
	n.silent = n.silent || stalled
	for _, w := range slices.Clone(n.workers) {
		switch {
		case w.idle && (closed || !n.used):
			n.retire(w)
		case !w.idle && closed || slices.ContainsFunc(w.calls, hopeless):
			// Cancelling keeps a batch that still waits for a connection from going out late.
			w.cancel()
			for _, c := range w.calls {
				c.Ran, c.Unsure = true, true
			}
			stuck, w.calls = append(stuck, w.calls...), nil
		}
	}
	for _, l := range []*lane{&n.plain, &n.acked} {
		l.queue = slices.DeleteFunc(l.queue, func(c *Call) bool {
			if !hopeless(c) && !c.cancelled.Load() {
				return false
			}
			stuck = append(stuck, c)
			return true
		})
		if len(l.queue) > 0 {
			n.launch(l)
		}
	}
	if n.used = false; n.inspector != nil && len(n.workers) > 0 && !closed {
		n.inspector.Reset(inspectEvery)
	} else {
		n.inspector = nil
	}
	n.mu.Unlock()

	if stalled {
		r.refresh(n)
	}
	for _, c := range stuck {
		r.retry(c, unavailable(n.describe(why)), !overdue(c))
	}
}

// describe adds the node's address to err.
func (n *node) describe(err error) error {
	if n.opt == nil {
		return err
	}
	return fmt.Errorf("%s: %w", n.opt.Addr, err)
}
