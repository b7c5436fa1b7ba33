// Package pubsub wakes waiters when Redis says that their turn may have come.
//
// A client has one inbox on each primary where it waits: a channel that it names
// in its queue entries. A wait thus costs no subscription, and a broken
// connection has one channel to restore. Messages are only hints. Waiters poll
// too, and their polls keep a subscription alive, or bring it back.
//
// This package is not a stable API.
package pubsub

import (
	"context"
	"hash/maphash"
	"log/slog"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/redis/go-redis/v9"

	"github.com/redbaton/redbaton/internal/slot"
)

// A Hub holds the subscriptions of one client, on one connection for each node.
type Hub struct {
	prefix  string
	log     *slog.Logger
	ctx     context.Context
	stop    context.CancelFunc
	running sync.WaitGroup
	active  atomic.Int32 // connections

	mu        sync.Mutex
	sharded   bool // until a server refuses
	warned    bool
	serial    int
	listeners map[*redis.Client]*listener
	waiters   map[string]map[*Waiter]struct{} // by topic

	mark    Mark      // of the newest hint
	general Mark      // of the newest that was for all waiters on a node
	topical [256]Mark // of the newest for a topic, by its hash
	seed    maphash.Seed
}

// NewHub returns a Hub whose inboxes start with prefix. It does no I/O.
func NewHub(prefix string, cluster bool, log *slog.Logger) *Hub {
	h := &Hub{
		prefix: prefix, sharded: cluster, log: log, seed: maphash.MakeSeed(),
		listeners: map[*redis.Client]*listener{}, waiters: map[string]map[*Waiter]struct{}{},
	}
	h.ctx, h.stop = context.WithCancel(context.Background())
	return h
}

// Active reports whether any connection is open.
func (h *Hub) Active() bool { return h.active.Load() > 0 }

// A Mark counts hints, so that a caller who joins late can learn of one that it
// may have missed. The confirmation of an inbox is a hint, so 0 can mean none.
type Mark uint64

// Peek is [Waiter.Inbox] for a first attempt. Most are granted, so it neither
// subscribes nor needs a Waiter. Pass the mark to [Hub.Join].
func (h *Hub) Peek(node *redis.Client) (inbox string, mark Mark) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if l := h.listeners[node]; l != nil && l.retry.IsZero() {
		if sub := l.channels[l.inbox]; sub != nil && sub.confirmed {
			return l.address, h.mark
		}
	}
	return "", 0
}

// Close ends all subscriptions. The function that it returns waits for that.
func (h *Hub) Close() (wait func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.stop()
	return h.running.Wait
}

// A Waiter receives the hints for one topic. It is for one goroutine.
type Waiter struct {
	// C gets a value when it is worth asking Redis again.
	C chan struct{}

	hub   *Hub
	topic string
	node  *redis.Client // guarded by hub.mu
}

// Join returns a Waiter for the messages in an inbox whose text is topic, or
// for any message on the channel of that name. Unless since is 0, it is woken at
// once if such a hint may have come after that mark.
func (h *Hub) Join(topic string, since Mark) *Waiter {
	w := &Waiter{C: make(chan struct{}, 1), hub: h, topic: topic}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.waiters[topic] == nil {
		h.waiters[topic] = map[*Waiter]struct{}{}
	}
	h.waiters[topic][w] = struct{}{}
	if since != 0 && since < max(h.general, *h.newest(topic)) {
		w.wake()
	}
	return w
}

// newest needs h.mu. Topics that share a place cost each other a needless request.
func (h *Hub) newest(topic string) *Mark {
	return &h.topical[maphash.String(h.seed, topic)%uint64(len(h.topical))]
}

// Leave ends the wait.
func (w *Waiter) Leave() {
	h := w.hub
	h.mu.Lock()
	defer h.mu.Unlock()
	if delete(h.waiters[w.topic], w); len(h.waiters[w.topic]) == 0 {
		delete(h.waiters, w.topic)
	}
}

// Inbox returns the address of the inbox on node, in the form that scripts
// take, or "" if there is none yet. It subscribes if need be, and keeps the
// subscription for a few seconds. The node must own key. The waiter is woken
// when the answer changes.
func (w *Waiter) Inbox(node *redis.Client, key string) string {
	h := w.hub
	h.mu.Lock()
	defer h.mu.Unlock()
	l := w.listener(node)
	if l == nil {
		return ""
	}
	if l.inbox.name == "" {
		// A node takes subscriptions only in its own slots.
		h.serial++
		l.inbox = channel{h.prefix + strconv.Itoa(h.serial) + slot.Tag(slot.Of(key)), h.sharded}
		l.address = "p" + l.inbox.name
		if h.sharded {
			l.address = "s" + l.inbox.name
		}
	}
	if !l.want(l.inbox) {
		return ""
	}
	return l.address
}

// Listen subscribes on node to the channel named by the topic, both classic and
// sharded, and reports whether that is confirmed. The waiter is woken when the
// answer changes.
func (w *Waiter) Listen(node *redis.Client) bool {
	h := w.hub
	h.mu.Lock()
	defer h.mu.Unlock()
	l := w.listener(node)
	if l == nil {
		return false
	}
	classic := l.want(channel{w.topic, false})
	return (!h.sharded || l.want(channel{w.topic, true})) && classic
}

func (w *Waiter) wake() {
	select {
	case w.C <- struct{}{}:
	default:
	}
}

// wakeTopic and wakeNode need h.mu.
func (h *Hub) wakeTopic(topic string) {
	h.mark++
	*h.newest(topic) = h.mark
	for w := range h.waiters[topic] {
		w.wake()
	}
}

func (h *Hub) wakeNode(node *redis.Client) {
	h.mark++
	h.general = h.mark
	for _, waiters := range h.waiters {
		for w := range waiters {
			if w.node == node {
				w.wake()
			}
		}
	}
}
