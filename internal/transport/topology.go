package transport

import (
	"cmp"
	"context"
	"maps"
	"math/rand/v2"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redbaton/redbaton/internal/mono"
	"github.com/redbaton/redbaton/internal/pool"
	"github.com/redbaton/redbaton/internal/slot"
)

const refreshEvery = 100 * time.Millisecond

// A table has the owner of each slot, or nil where go-redis is to be asked.
type table [slot.Count]atomic.Pointer[node]

func (t *table) set(first, last int, n *node) {
	for s := max(first, 0); s <= min(last, slot.Count-1); s++ {
		if t[s].Load() != n {
			t[s].Store(n)
		}
	}
}

// route returns the node for a slot. The key, if given, lies in that slot.
func (r *Router) route(s int, key string) *node {
	if !r.known.Load() {
		return r.first
	}
	if n := r.slots[s].Load(); n != nil {
		return n
	}
	if !r.loaded.Load() {
		return r.first
	}
	if key == "" {
		key = slot.Tag(s)
	}
	// go-redis has its own map by now, so this does no I/O.
	rdb, err := r.cluster.MasterForKey(r.ctx, key)
	if err != nil {
		return r.first
	}
	n := r.nodeOf(rdb)
	r.slots.set(s, s, n)
	return n
}

// moved takes in a redirect.
func (r *Router) moved(s int, to *node) {
	r.slots.set(s, s, to)
	r.refresh(nil)
}

// slotOf returns the first slot that is known to be sent to n, if any is.
func (r *Router) slotOf(n *node) (s int, ok bool) {
	if r.cluster == nil {
		return 0, true
	}
	for s := range r.slots {
		if r.slots[s].Load() == n {
			return s, true
		}
	}
	return 0, false
}

func (r *Router) serves(n *node) bool {
	_, ok := r.slotOf(n)
	return ok
}

// givenSlots returns the function that chooses the primaries in place of the servers, or nil.
func (r *Router) givenSlots() func(context.Context) ([]redis.ClusterSlot, error) {
	if r.cluster == nil {
		return nil
	}
	return r.cluster.Options().ClusterSlots
}

// discover has go-redis load the cluster's layout, and starts again from that.
func (r *Router) discover(ctx context.Context) error {
	if given := r.givenSlots(); given != nil && !r.known.Load() {
		// One primary that something else chooses is what Sentinel looks like.
		ranges, err := given(ctx)
		if err != nil {
			return err
		}
		r.sentinel.Store(len(ranges) == 1)
	}
	err := r.cluster.ForEachShard(ctx, func(_ context.Context, rdb *redis.Client) error {
		r.nodeOf(rdb).follow(rdb)
		return nil
	})
	if err != nil {
		return err
	}
	r.loaded.Store(true)
	r.slots.set(0, slot.Count-1, nil)
	r.known.Store(true)
	return nil
}

// nodeOf returns the node for one of go-redis's clients.
func (r *Router) nodeOf(rdb *redis.Client) *node {
	opt := rdb.Options()
	r.mu.Lock()
	defer r.mu.Unlock()
	n := r.nodes[opt.Addr]
	if n == nil {
		n = r.newNode(rdb, opt.Addr)
		r.nodes[opt.Addr], r.nodes[cmp.Or(opt.NodeAddress, opt.Addr)] = n, n
	}
	return n
}

// at returns the node at an address that from has named. go-redis may not know
// it, as with an empty node that imports its first slot.
func (r *Router) at(addr string, from *node) *node {
	r.mu.Lock()
	n := r.nodes[addr]
	// A redirect has no brackets around an IPv6 address, and may have no host.
	if host, port, ok := strings.CutLast(addr, ":"); ok && n == nil {
		same, _, _ := net.SplitHostPort(from.address())
		addr = net.JoinHostPort(cmp.Or(strings.Trim(host, "[]"), same), port)
		n = r.nodes[addr]
	}
	r.mu.Unlock()
	if n != nil {
		return n
	}
	// The program may have its own way to make the client of a node. Only its options are used.
	opt := from.options()
	opt.Addr, opt.NodeAddress, opt.MinIdleConns, opt.PipelineMinIdleConns = addr, addr, 0, 0
	opt.PushNotificationProcessor, opt.MaintNotificationsConfig = nil, nil // the other client changes them
	model := r.cluster.Options().NewClient(&opt)
	defer model.Close()
	return r.nodeOf(model)
}

// all returns each node once.
func (r *Router) all() []*node {
	r.mu.Lock()
	defer r.mu.Unlock()
	nodes := []*node{r.first}
	for addr, n := range r.nodes {
		if addr == n.address() {
			nodes = append(nodes, n)
		}
	}
	return nodes
}

// refresh asks some node other than the suspect who owns the slots now. Each
// refresh picks anew and waits for no earlier one, so a node that is frozen or
// out of date delays the news only until the next. A node is asked one question
// at a time, or a client that is short of CPU would bury itself in them.
func (r *Router) refresh(suspect *node) {
	now, due, known := mono.Now(), r.refreshDue.Load(), r.known.Load()
	every := refreshEvery
	if !known {
		every *= 4
	}
	if r.cluster == nil || now < mono.Time(due) || !r.refreshDue.CompareAndSwap(due, int64(now.Add(every))) {
		return
	}
	others := slices.DeleteFunc(r.all(), func(n *node) bool { return n == suspect || n == r.first || n.isAsked() })
	r.spawn(func() {
		ctx, cancel := context.WithTimeout(r.ctx, pool.Timeout)
		defer cancel()
		if known && len(others) > 0 && r.givenSlots() == nil && r.learn(ctx, others[rand.N(len(others))]) {
			return
		}
		if !known && r.askSeed(ctx) {
			_ = r.discover(r.ctx) // for the hooks, which only go-redis's own clients have
		} else if r.discovering.CompareAndSwap(false, true) {
			// Every address may have changed, and go-redis goes back to the seeds.
			defer r.discovering.Store(false)
			_ = r.discover(ctx) // calls go on failing, and refresh again
		}
	})
}

// askSeed learns the slots from the next seed. go-redis asks one at a time, and
// has all its callers wait for seconds if that one is frozen.
func (r *Router) askSeed(ctx context.Context) bool {
	opt := *r.cluster.Options()
	if opt.ClusterSlots != nil || len(opt.Addrs) == 0 {
		return false
	}
	opt.Addrs, opt.MinIdleConns = []string{opt.Addrs[r.seeds.Add(1)%uint32(len(opt.Addrs))]}, 0
	// Only a cluster client can make the options of a node.
	var seed atomic.Pointer[redis.Client]
	spare := redis.NewClusterClient(&opt)
	spare.OnNewNode(func(rdb *redis.Client) { seed.CompareAndSwap(nil, rdb) })
	defer spare.Close()
	defer context.AfterFunc(ctx, func() { _ = spare.Close() })()
	if _, err := spare.MasterForKey(ctx, ""); err != nil || r.known.Load() || !r.learn(ctx, r.nodeOf(seed.Load())) {
		return false
	}
	r.known.Store(true)
	return true
}

func (r *Router) learn(ctx context.Context, from *node) bool {
	ranges, err := from.askSlots(ctx)
	if err != nil || len(ranges) == 0 {
		return false
	}
	r.adopt(ranges, from)
	return true
}

// adopt routes by ranges, and drops the idle nodes that are not in them.
func (r *Router) adopt(ranges []redis.ClusterSlot, from *node) {
	listed := map[*node]bool{}
	for _, span := range ranges {
		for i, member := range span.Nodes {
			n := r.at(member.Addr, from)
			if listed[n] = true; i == 0 {
				r.slots.set(span.Start, span.End, n)
			}
		}
	}
	for _, n := range r.all() {
		if listed[n] || n == r.first || n.busy() || r.serves(n) {
			continue
		}
		r.mu.Lock()
		maps.DeleteFunc(r.nodes, func(_ string, other *node) bool { return other == n })
		r.mu.Unlock()
		n.disconnect()
	}
}
