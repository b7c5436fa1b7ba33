package batch

import (
	"cmp"
	"context"
	"math/rand/v2"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redbaton/redbaton/internal/mono"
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
	if key == "" {
		key = slot.Tag(s)
	}
	// go-redis has its own map by now, so this does no I/O.
	rdb, err := r.cluster.MasterForKey(r.ctx, key)
	if err != nil {
		return r.first
	}
	n := r.borrow(rdb)
	r.slots.set(s, s, n)
	return n
}

// discover has go-redis load the cluster's layout, and starts again from that.
func (r *Router) discover(ctx context.Context) error {
	err := r.cluster.ForEachShard(ctx, func(_ context.Context, rdb *redis.Client) error {
		r.borrow(rdb)
		return nil
	})
	if err != nil {
		return err
	}
	r.slots.set(0, slot.Count-1, nil)
	r.known.Store(true)
	return nil
}

// borrow returns the node for one of go-redis's clients.
func (r *Router) borrow(rdb *redis.Client) *node {
	opt := rdb.Options()
	r.mu.Lock()
	defer r.mu.Unlock()
	n := r.nodes[opt.Addr]
	// go-redis closes the client of a node that left, and makes another if it returns.
	if n == nil || n.own == nil && n.opt != opt {
		n = r.newNode(rdb)
		r.nodes[opt.Addr], r.nodes[cmp.Or(opt.NodeAddress, opt.Addr)] = n, n
	}
	return n
}

// at returns the node at an address that from has named. go-redis may not know
// it, as with an empty node that imports its first slot.
func (r *Router) at(addr string, from *node) *node {
	r.mu.Lock()
	defer r.mu.Unlock()
	if n := r.nodes[addr]; n != nil {
		return n
	}
	// A redirect has no brackets around an IPv6 address, and may have no host.
	if i := strings.LastIndexByte(addr, ':'); i >= 0 {
		same, _, _ := net.SplitHostPort(from.opt.Addr)
		addr = net.JoinHostPort(cmp.Or(strings.Trim(addr[:i], "[]"), same), addr[i+1:])
	}
	if n := r.nodes[addr]; n != nil {
		return n
	}
	if r.ctx.Err() != nil {
		return from
	}
	opt := *from.opt
	opt.Addr, opt.NodeAddress, opt.PushNotificationProcessor = addr, addr, nil
	own := r.cluster.Options().NewClient(&opt)
	n := r.newNode(own)
	n.own, r.nodes[addr] = own, n
	return n
}

// forget drops a node whose client go-redis has closed.
func (r *Router) forget(n *node) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for addr, other := range r.nodes {
		if other == n {
			delete(r.nodes, addr)
		}
	}
}

// distinct needs r.mu.
func (r *Router) distinct() (nodes []*node) {
	for addr, n := range r.nodes {
		if addr == n.opt.Addr {
			nodes = append(nodes, n)
		}
	}
	return nodes
}

// refresh asks some node other than the suspect who owns the slots now. Each
// refresh picks anew and waits for no earlier one, so a node that is frozen or
// out of date delays the news only until the next.
func (r *Router) refresh(suspect *node) {
	now, due, known := mono.Now(), r.refreshDue.Load(), r.known.Load()
	every := refreshEvery
	if !known {
		every *= 4
	}
	if r.cluster == nil || now < mono.Time(due) || !r.refreshDue.CompareAndSwap(due, int64(now.Add(every))) {
		return
	}
	r.mu.Lock()
	others := slices.DeleteFunc(r.distinct(), func(n *node) bool { return n == suspect })
	r.mu.Unlock()
	r.spawn(func() {
		ctx, cancel := context.WithTimeout(r.ctx, ioTimeout)
		defer cancel()
		if len(others) > 0 && r.cluster.Options().ClusterSlots == nil && r.learn(ctx, others[rand.N(len(others))]) {
			return
		}
		// Every address may have changed. go-redis goes back to the seeds, in a new
		// order each time, which gets a new client past one that is frozen.
		if r.discovering.CompareAndSwap(false, true) || !known {
			defer r.discovering.Store(false)
			_ = r.discover(ctx) // calls go on failing, and refresh again
		}
	})
}

func (r *Router) learn(ctx context.Context, from *node) bool {
	ranges, err := from.rdb.ClusterSlots(ctx).Result()
	for _, span := range ranges {
		if len(span.Nodes) > 0 {
			r.slots.set(span.Start, span.End, r.at(span.Nodes[0].Addr, from))
		}
	}
	return err == nil && len(ranges) > 0
}
