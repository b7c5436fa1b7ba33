// Package transport carries commands to the primaries that own their keys.
//
// Calls bound for one primary share a pipeline and one WAIT. go-redis cannot do
// that: in a cluster pipeline it sends WAIT to some other node, and pipelines on
// a node's own client follow no redirects and notice no failover. So this
// package owns redirects, NOSCRIPT, retries and the map of slots.
//
// A call is in one place at a time, and whoever takes it from there moves it on:
//
//	queued ──▶ in a pipeline ──▶ ended
//	   ▲             │
//	   └── waiting on a timer, after trouble or while its primary is closed
//
// A reply that needs confirming is passed on only if the WAIT and the INFO behind
// it, on the same connection, satisfy package primary.
//
// Nothing here calls the user's code, apart from what is set on the go-redis client.
package transport

import (
	"context"
	"fmt"
	"reflect"
	"sync"
	"sync/atomic"

	"github.com/redis/go-redis/v9"

	"github.com/redbaton/redbaton/hold"
	"github.com/redbaton/redbaton/internal/mono"
	"github.com/redbaton/redbaton/internal/pool"
	"github.com/redbaton/redbaton/internal/primary"
	"github.com/redbaton/redbaton/internal/rediserr"
	"github.com/redbaton/redbaton/internal/slot"
)

// Config is a Router's settings. Its functions must not block.
type Config struct {
	Primary primary.Config
	// Prefix starts the keys that the transport writes for itself.
	Prefix string
	// Suspicious is called when some primary may have lost keys.
	Suspicious func()
	// Changed is called when the status of a primary has changed.
	Changed func(addr string, from, to primary.Status)
}

// A clusterClient, like a [pool.Model], may be a program's own type that embeds a client.
type clusterClient interface {
	MasterForKey(ctx context.Context, key string) (*redis.Client, error)
	ForEachShard(ctx context.Context, fn func(context.Context, *redis.Client) error) error
	ForEachMaster(ctx context.Context, fn func(context.Context, *redis.Client) error) error
	Options() *redis.ClusterOptions
}

// Unprotected wraps a client whose primaries are never closed. Tests use it to
// show what that protection prevents.
type Unprotected struct{ redis.UniversalClient }

// A Router sends calls. It runs no goroutine and sends nothing while idle.
type Router struct {
	cfg     Config
	ctx     context.Context // ends at Close
	stop    context.CancelFunc
	running sync.WaitGroup // goroutines that may be using a connection

	// first is the only node of a server that is no cluster. In a cluster it has
	// no address: calls wait there until the nodes are known.
	first *node

	cluster     clusterClient
	slots       *table
	known       atomic.Bool // the nodes
	loaded      atomic.Bool // go-redis's own map, which a frozen seed can delay
	discovering atomic.Bool
	refreshDue  atomic.Int64
	seeds       atomic.Uint32 // asked so far

	sentinel  atomic.Bool
	worked    atomic.Bool // some call has succeeded, so errors are not of the set-up
	waited    atomic.Bool // likewise for WAIT
	corks     atomic.Int32
	pipelines atomic.Uint32

	mu    sync.Mutex
	nodes map[string]*node // by each address that they go by
}

// New returns a Router on rdb. It does no I/O.
func New(rdb redis.UniversalClient, cfg Config) (*Router, error) {
	if u, ok := rdb.(Unprotected); ok {
		rdb, cfg.Primary.NeverClose = u.UniversalClient, true
	}
	if v := reflect.ValueOf(rdb); !v.IsValid() || v.Kind() == reflect.Pointer && v.IsNil() {
		return nil, fmt.Errorf("%w: the Redis client is nil", hold.ErrInvalid)
	}
	r := &Router{cfg: cfg, nodes: map[string]*node{}}
	r.ctx, r.stop = context.WithCancel(context.Background())
	switch c := rdb.(type) {
	case pool.Model:
		r.sentinel.Store(c.Options().Addr == "FailoverClient")
		r.first = r.newNode(c, c.Options().Addr)
	case clusterClient:
		r.cluster, r.slots = c, new(table)
		r.first = r.newNode(nil, "")
	case *redis.Ring:
		return nil, fmt.Errorf("%w: a *redis.Ring moves keys when a shard is down, which would give one lock two holders", hold.ErrInvalid)
	default:
		return nil, fmt.Errorf("%w: the Redis client is a %T; pass a *redis.Client or *redis.ClusterClient", hold.ErrInvalid, rdb)
	}
	return r, nil
}

// Send starts c. An inline call may have ended when it returns.
func (r *Router) Send(c *Call) { c.start(r) }

// Together calls send, whose calls to each primary then leave in one pipeline.
// It must not block.
func (r *Router) Together(send func()) {
	r.corks.Add(1)
	send()
	r.corks.Add(-1)
	for _, n := range r.all() {
		n.flush()
	}
}

func (r *Router) newNode(model pool.Model, addr string) *node {
	cfg := r.cfg
	cfg.Primary.Sentinel = r.sentinel.Load()
	cfg.Primary.Cluster = r.cluster != nil && !cfg.Primary.Sentinel
	return newNode(r.ctx, r, cfg, model, addr)
}

func (r *Router) closed() bool     { return r.ctx.Err() != nil }
func (r *Router) corked() bool     { return r.corks.Load() > 0 }
func (r *Router) isSentinel() bool { return r.sentinel.Load() }
func (r *Router) hasWorked() bool  { return r.worked.Load() }
func (r *Router) hasWaited() bool  { return r.waited.Load() }
func (r *Router) noteWaited()      { r.waited.Store(true) }

func (r *Router) noteWorked() {
	if !r.worked.Load() { // every call comes here, and a store would be contended
		r.worked.Store(true)
	}
}

// withCancel returns a context that ends at Close, if not before.
func (r *Router) withCancel() (context.Context, context.CancelFunc) { return context.WithCancel(r.ctx) }

func (r *Router) nextPipeline() uint32 { return r.pipelines.Add(1) }

func (r *Router) owner(key string) *node {
	if r.cluster == nil {
		return r.first
	}
	return r.route(slot.Of(key), key)
}

// IsCluster reports whether keys are spread by slot.
func (r *Router) IsCluster() bool { return r.cluster != nil }

// Replaceable reports whether a primary may go on taking writes for a while
// after it has been replaced, as under Sentinel.
func (r *Router) Replaceable() bool { return r.sentinel.Load() && r.cfg.Primary.Ack }

// Client returns a client of the node that is thought to own key, for what is
// no call, or nil if the nodes are not known yet.
func (r *Router) Client(key string) *redis.Client { return r.owner(key).client() }

// Silent reports whether the owner of key has let a pipeline stall, and answered none since.
func (r *Router) Silent(key string) bool { return r.owner(key).isSilent() }

// Suspect names the owner of key, and returns when it last gave a sign that keys may be gone.
func (r *Router) Suspect(key string) (name string, since mono.Time) {
	n := r.owner(key)
	return n.address(), n.primary().suspect()
}

// Doubt notes that a hold at key was found gone.
func (r *Router) Doubt(key string) { r.owner(key).primary().doubt() }

// Accepts reports whether a grant of key counts that another client had
// acknowledged by that many replicas.
func (r *Router) Accepts(key string, acks int) bool {
	need, open := r.owner(key).primary().standing()
	return open && acks >= need
}

// Statuses returns the status of each primary that has been used, by address.
func (r *Router) Statuses() map[string]primary.Status {
	all := map[string]primary.Status{}
	for _, n := range r.all() {
		if status, ok := n.primary().status(); ok && r.serves(n) {
			all[n.address()] = status
		}
	}
	return all
}

// EachPrimary calls fn for every primary, concurrently.
func (r *Router) EachPrimary(ctx context.Context, fn func(context.Context, *redis.Client) error) error {
	var err error
	if r.cluster == nil {
		err = fn(ctx, r.first.client())
	} else {
		err = r.cluster.ForEachMaster(ctx, fn)
	}
	if err != nil {
		return rediserr.Unavailable(err)
	}
	return nil
}

// spawn runs fn on a goroutine that Close can wait for, unless it is too late.
func (r *Router) spawn(fn func()) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed() {
		return false
	}
	r.running.Go(fn)
	return true
}

// Close ends all calls with ErrClosed, and closes the connections. The function
// that it returns waits for the goroutines that were using them.
func (r *Router) Close() (wait func()) {
	r.mu.Lock()
	r.stop()
	r.mu.Unlock()
	var closing sync.WaitGroup // a client that is dialling takes a moment to close
	for _, n := range r.all() {
		n.inspect()
		closing.Go(n.disconnect)
	}
	return func() {
		closing.Wait()
		r.running.Wait()
	}
}
