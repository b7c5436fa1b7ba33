package transport

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"runtime/pprof"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redbaton/redbaton/hold"
	"github.com/redbaton/redbaton/internal/mono"
	"github.com/redbaton/redbaton/internal/pool"
	"github.com/redbaton/redbaton/internal/rediserr"
)

const (
	// A node with work is inspected this often.
	inspectEvery = 25 * time.Millisecond
	// A pipeline that takes this long may be on a primary that is gone.
	stalledAfter = 150 * time.Millisecond
	// If a pipeline can be this quick, waiting for one costs less than sending a second.
	quick = time.Millisecond
	// A large pipeline may take this long without the link or a replica being slow.
	loaded = 10 * time.Millisecond
	// After this long a pipeline yields no more, though its queue may still be growing.
	gatherFor = time.Millisecond

	maxCalls     = 512 // in a pipeline
	overlapAt    = 32  // calls that are worth a second pipeline even to a near node
	maxPipelines = 16  // for each lane
)

var errSilent = errors.New("no reply")

// A node is one address, with the calls that wait for it.
type node struct {
	router  *Router
	addr    string
	closing <-chan struct{}
	model   pool.Model // nil for a cluster whose nodes are not known yet
	pool    *pool.Pool
	watch   *watch
	wake    chan *lane  // to an idle worker; nil ends it
	asked   atomic.Bool // for the slots, and has not answered yet

	mu sync.Mutex
	// Unless the node is near, calls that need WAIT go apart, so that a slow
	// replica holds up no release.
	plain, acked lane
	active       []*pipeline
	spare        []*pipeline
	took         time.Duration // the last pipeline
	best         time.Duration // the quickest pipeline, which tells the link's delay
	heard        mono.Time     // the last reply
	broke        error         // of the last pipeline since then
	silent       bool          // a pipeline has stalled since then
	used         bool          // since the last inspection
	workers      int
	inspector    *time.Timer
}

type lane struct {
	queue     []*Call
	pipelines int  // under way, including one that is starting
	calls     int  // in them
	starting  bool // a worker is on its way to take the queue
	crowded   bool // the last pipeline had company
	urgent    bool // the queue is to leave whatever its size
}

func newNode(ctx context.Context, r *Router, cfg Config, model pool.Model, addr string) *node {
	n := &node{router: r, addr: addr, closing: ctx.Done(), model: model, pool: pool.New(ctx, model), wake: make(chan *lane), took: quick, best: quick}
	n.watch = newWatch(ctx, r, n, n.pool, cfg)
	return n
}

func (n *node) address() string { return n.addr }

func (n *node) primary() *watch { return n.watch }

// known reports whether the node is a server, and not the stand-in for those of a cluster.
func (n *node) known() bool { return n.model != nil }

func (n *node) options() redis.Options { return *n.model.Options() }

func (n *node) follow(rdb *redis.Client) { n.pool.Follow(rdb) }

func (n *node) client() *redis.Client {
	if !n.known() {
		return nil
	}
	return n.pool.Client()
}

func (n *node) askSlots(ctx context.Context) ([]redis.ClusterSlot, error) {
	n.asked.Store(true)
	defer n.asked.Store(false)
	return n.client().ClusterSlots(ctx).Result()
}

func (n *node) isAsked() bool { return n.asked.Load() }

func (n *node) enqueue(c *Call, inline bool) {
	n.mu.Lock()
	if n.router.closed() {
		n.mu.Unlock()
		c.End(hold.ErrClosed)
		return
	}
	if n.inspector == nil {
		n.inspector = time.AfterFunc(inspectEvery, n.inspect)
	}
	l := &n.plain
	if !n.near() && (c.Confirm != nil || c.HandsOver) && n.watch.waits() {
		l = &n.acked
	}
	n.used, l.queue = true, append(l.queue, c)
	if inline && n.took < quick && l.pipelines == 0 && len(l.queue) == 1 && !l.crowded && !n.router.corked() {
		// Handing a lone call to another goroutine would wake a thread, twice.
		l.pipelines++
		n.carry(l, c.Interrupt)
		return
	}
	n.launch(l)
	n.mu.Unlock()
}

// near reports whether the link is short and the replicas prompt. Fewer and larger
// pipelines then save more than they delay. It needs n.mu.
func (n *node) near() bool { return n.best < quick && n.took < loaded }

// flush sends what is queued.
func (n *node) flush() {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, l := range []*lane{&n.plain, &n.acked} {
		l.urgent = len(l.queue) > 0
		n.launch(l)
	}
}

// launch has a worker take the queue, if that is worth a pipeline of its own.
// Under load, pipelines grow with what is already under way. It needs n.mu.
func (n *node) launch(l *lane) {
	switch {
	case len(l.queue) == 0 || l.starting || l.pipelines >= maxPipelines:
		return
	case l.urgent:
	case n.router.corked(), len(l.queue) < min(l.calls, maxCalls), l.pipelines > 0 && n.near() && len(l.queue) < overlapAt:
		return
	}
	select {
	case n.wake <- l:
	default:
		if !n.router.spawn(func() { n.work(l) }) {
			return // Close is about to inspect the queue
		}
		n.workers++
	}
	l.starting = true
	l.pipelines++
}

// work carries one pipeline at a time. A worker stays while the node is in use,
// since a new goroutine would first have to grow its stack.
func (n *node) work(l *lane) {
	pprof.SetGoroutineLabels(pprof.WithLabels(context.Background(), pprof.Labels("redbaton", "pipeline")))
	for l != nil {
		n.mu.Lock()
		if l.crowded {
			n.gather(l)
		}
		l.starting = false
		n.carry(l, nil)
		select {
		case l = <-n.wake:
		case <-n.closing:
			return
		}
	}
}

// gather lets the callers that the last pipeline woke call again, which makes
// for fewer and larger pipelines. It needs n.mu, and lets go of it meanwhile.
func (n *node) gather(l *lane) {
	until := mono.Now().Add(gatherFor)
	for seen := 0; seen < len(l.queue) && len(l.queue) < maxCalls && mono.Now() < until; {
		seen = len(l.queue)
		n.mu.Unlock()
		runtime.Gosched()
		n.mu.Lock()
	}
}

// carry takes calls from the queue and sees them through one pipeline. It needs
// n.mu, and unlocks it.
func (n *node) carry(l *lane, interrupt <-chan struct{}) {
	var p *pipeline
	if last := len(n.spare) - 1; last >= 0 {
		p, n.spare = n.spare[last], n.spare[:last]
	} else {
		p = &pipeline{route: route{n.router, n, n.pool, n.watch}}
	}
	taken := min(len(l.queue), maxCalls)
	p.load(l.queue[:taken], interrupt)
	l.queue = slices.Delete(l.queue, 0, taken)
	l.calls += taken
	l.urgent = l.urgent && len(l.queue) > 0
	n.active = append(n.active, p)
	n.launch(l)
	n.mu.Unlock()

	took, err := p.exchange()

	n.mu.Lock()
	n.active = slices.DeleteFunc(n.active, func(other *pipeline) bool { return other == p })
	l.calls -= taken
	l.crowded = taken+len(l.queue) > 1
	if err != nil {
		n.took, n.broke = loaded, err
	} else if took > 0 {
		n.took, n.heard, n.broke, n.silent = took, mono.Now(), nil, false
		n.best = min(n.best, took)
	}
	n.mu.Unlock()

	// The next pipeline comes after this, so that the callers it wakes can be in it.
	p.settle()
	n.mu.Lock()
	n.spare = append(n.spare, p)
	l.pipelines--
	n.launch(l)
	n.mu.Unlock()
}

// inspect looks after calls that no reply is coming for, whatever the socket
// does, and lets the workers of an idle node go.
func (n *node) inspect() {
	r, now := n.router, mono.Now()
	closed := r.closed()
	var stuck []*Call
	var stalled bool

	n.mu.Lock()
	heard, why := n.heard, cmp.Or(n.broke, errSilent)
	var waiting time.Duration // for which a WAIT may rightly be silent
	for _, p := range n.active {
		stalled, waiting = stalled || p.age(now) > stalledAfter, max(waiting, p.waitsFor())
	}
	overdue := func(c *Call) bool { return c.overdue(now, heard, waiting) }
	hopeless := func(c *Call) bool {
		return closed || overdue(c) || stalled && !c.asking() && c.owner() != n
	}
	for _, p := range n.active {
		p.inspect(now, n.took, overdue, hopeless)
	}
	for _, l := range []*lane{&n.plain, &n.acked} {
		l.queue = slices.DeleteFunc(l.queue, func(c *Call) bool {
			if !hopeless(c) && !c.isCancelled() {
				return false
			}
			stuck = append(stuck, c)
			return true
		})
		l.urgent = len(l.queue) > 0
		n.launch(l)
	}
	if stalled {
		n.silent, n.took = true, max(n.took, loaded)
	}
	n.dismiss()
	if n.used = false; n.inspector != nil && n.workers+len(n.active) > 0 && !closed {
		n.inspector.Reset(inspectEvery)
	} else if n.inspector != nil {
		n.inspector.Stop()
		n.inspector = nil
	}
	n.mu.Unlock()

	if stalled {
		r.refresh(n)
	}
	for _, c := range stuck {
		c.retry(rediserr.Unavailable(n.describe(why)), !overdue(c))
	}
}

// dismiss ends the idle workers of a node that is not in use. It needs n.mu.
func (n *node) dismiss() {
	for !n.used {
		select {
		case n.wake <- nil:
			n.workers--
		default:
			return
		}
	}
}

func (n *node) isSilent() bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.silent
}

func (n *node) busy() bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return len(n.active)+len(n.plain.queue)+len(n.acked.queue) > 0
}

// disconnect closes the node's connections. A call that still finds it gets one
// for itself alone.
func (n *node) disconnect() { n.pool.Close() }

// demoted is for when the node has answered as a replica.
func (n *node) demoted() {
	n.pool.Drain() // a new connection may lead to the primary
	n.router.refresh(n)
}

// describe adds the node's address to err.
func (n *node) describe(err error) error {
	if n.addr == "" {
		return err
	}
	return fmt.Errorf("%s: %w", n.addr, err)
}
