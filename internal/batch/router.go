// Package batch carries commands to the primaries that own their keys.
//
// Calls bound for one primary share a pipeline and one WAIT. go-redis cannot do
// that: in a cluster pipeline it sends WAIT to some other node, and pipelines
// on a node's own client follow no redirects and notice no failover. So this
// package owns redirects, NOSCRIPT, retries and the map of slots. It borrows
// go-redis's connections, and turns its retries off in order to know which
// commands may have run twice.
package batch

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redbaton/redbaton/hold"
	"github.com/redbaton/redbaton/internal/slot"
)

// Config says when a write counts.
type Config struct {
	Ack bool
	// MinReplicas is the floor under the acknowledgements needed. If negative,
	// it is 1 under Sentinel and otherwise 0.
	MinReplicas int
}

// The two interfaces also match a program's own type that embeds a client.
type (
	singleClient interface {
		WithTimeout(time.Duration) *redis.Client
		Options() *redis.Options
	}
	clusterClient interface {
		MasterForKey(ctx context.Context, key string) (*redis.Client, error)
		ForEachShard(ctx context.Context, fn func(context.Context, *redis.Client) error) error
		ForEachMaster(ctx context.Context, fn func(context.Context, *redis.Client) error) error
		Options() *redis.ClusterOptions
	}
)

// A Router sends calls. It runs no goroutine and sends nothing while idle.
type Router struct {
	Config
	ctx     context.Context // ends at Close
	stop    context.CancelFunc
	running sync.WaitGroup // goroutines that may be using a connection

	// first is the only node of a server that is no cluster. In a cluster it has
	// no client: calls wait there until the nodes are known.
	first *node

	cluster     clusterClient
	slots       *table
	known       atomic.Bool
	discovering atomic.Bool
	refreshDue  atomic.Int64

	mu    sync.Mutex
	nodes map[string]*node // by each address that they go by
}

// New returns a Router on rdb. It does no I/O.
func New(rdb redis.UniversalClient, cfg Config) (*Router, error) {
	if v := reflect.ValueOf(rdb); !v.IsValid() || v.Kind() == reflect.Pointer && v.IsNil() {
		return nil, fmt.Errorf("%w: the Redis client is nil", hold.ErrInvalid)
	}
	r := &Router{Config: cfg, nodes: map[string]*node{}}
	var sentinel bool
	switch c := rdb.(type) {
	case singleClient:
		r.first = r.newNode(c)
		sentinel = c.Options().Addr == "FailoverClient"
	case clusterClient:
		r.first = &node{router: r}
		r.cluster, r.slots = c, new(table)
		// Only the origin of its slot function gives such a client away.
		slots := runtime.FuncForPC(reflect.ValueOf(c.Options().ClusterSlots).Pointer())
		sentinel = strings.Contains(slots.Name(), "NewFailoverClusterClient")
	case *redis.Ring:
		return nil, fmt.Errorf("%w: a *redis.Ring moves keys when a shard is down, which would give one lock two holders", hold.ErrInvalid)
	default:
		return nil, fmt.Errorf("%w: the Redis client is a %T; pass a *redis.Client or *redis.ClusterClient", hold.ErrInvalid, rdb)
	}
	if r.MinReplicas < 0 {
		r.MinReplicas = 0
		if sentinel {
			// For some seconds after a Sentinel failover there are two primaries,
			// neither with a replica.
			r.MinReplicas = 1
		}
	}
	r.ctx, r.stop = context.WithCancel(context.Background())
	return r, nil
}

// IsCluster reports whether keys are spread by slot.
func (r *Router) IsCluster() bool { return r.cluster != nil }

// Primary returns the client of the node that is thought to own key, or nil if
// the nodes are not known yet.
func (r *Router) Primary(key string) *redis.Client { return r.route(slot.Of(key), key).rdb }

// Silent reports whether the owner of key has let a batch stall, and answered none since.
func (r *Router) Silent(key string) bool {
	n := r.route(slot.Of(key), key)
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.silent
}

// EachPrimary calls fn for every primary, concurrently.
func (r *Router) EachPrimary(ctx context.Context, fn func(context.Context, *redis.Client) error) error {
	var err error
	if r.cluster == nil {
		err = fn(ctx, r.first.rdb)
	} else {
		err = r.cluster.ForEachMaster(ctx, fn)
	}
	if err != nil {
		return unavailable(err)
	}
	return nil
}

// spawn runs fn on a goroutine that Close can wait for, unless it is too late.
func (r *Router) spawn(fn func()) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.ctx.Err() != nil {
		return false
	}
	r.running.Go(fn)
	return true
}

// Close ends all calls with ErrClosed. The function that it returns waits for
// goroutines that are still reading from a connection.
func (r *Router) Close() (wait func(), err error) {
	r.mu.Lock()
	r.stop()
	nodes := r.distinct()
	r.mu.Unlock()
	for _, n := range append(nodes, r.first) {
		n.inspect()
		if n.own != nil {
			err = errors.Join(err, n.own.Close())
		}
	}
	return r.running.Wait, err
}
