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
}

// NewHub returns a Hub whose inboxes start with prefix. It does no I/O.
func NewHub(prefix string, cluster bool, log *slog.Logger) *Hub {
	h := &Hub{
		prefix: prefix, sharded: cluster, log: log,
		listeners: map[*redis.Client]*listener{}, waiters: map[string]map[*Waiter]struct{}{},
	}
	h.ctx, h.stop = context.WithCancel(context.Background())
	return h
}

// Active reports whether any connection is open. If none is, a first attempt
// has no inbox to name and need not join.
func (h *Hub) Active() bool { return h.active.Load() > 0 }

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
// for any message on the channel of that name.
func (h *Hub) Join(topic string) *Waiter {
	w := &Waiter{C: make(chan struct{}, 1), hub: h, topic: topic}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.waiters[topic] == nil {
		h.waiters[topic] = map[*Waiter]struct{}{}
	}
	h.waiters[topic][w] = struct{}{}
	return w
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
// take, or "" if there is none yet. With open, it subscribes if need be and
// keeps the subscription for a few seconds. The node must own key. The waiter is
// woken when the answer changes.
func (w *Waiter) Inbox(node *redis.Client, key string, open bool) string {
	h := w.hub
	h.mu.Lock()
	defer h.mu.Unlock()
	l := w.listener(node, open)
	if l == nil {
		return ""
	}
	if l.inbox.name == "" {
		if !open {
			return ""
		}
		// A node takes subscriptions only in its own slots.
		h.serial++
		l.inbox = channel{h.prefix + strconv.Itoa(h.serial) + slot.Tag(slot.Of(key)), h.sharded}
		l.address = "p" + l.inbox.name
		if h.sharded {
			l.address = "s" + l.inbox.name
		}
	}
	if !l.want(l.inbox, open) {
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
	l := w.listener(node, true)
	if l == nil {
		return false
	}
	classic := l.want(channel{w.topic, false}, true)
	return (!h.sharded || l.want(channel{w.topic, true}, true)) && classic
}

func (w *Waiter) wake() {
	select {
	case w.C <- struct{}{}:
	default:
	}
}

// wakeTopic and wakeNode need h.mu.
func (h *Hub) wakeTopic(topic string) {
	for w := range h.waiters[topic] {
		w.wake()
	}
}

func (h *Hub) wakeNode(node *redis.Client) {
	for _, waiters := range h.waiters {
		for w := range waiters {
			if w.node == node {
				w.wake()
			}
		}
	}
}
