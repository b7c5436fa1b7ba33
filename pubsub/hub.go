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
	"cmp"
	"context"
	"hash/maphash"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/redis/go-redis/v9"

	"github.com/redbaton/redbaton/internal/slot"
)

// A Hub holds the subscriptions of one client, on one connection for each node.
type Hub struct {
	prefix  string
	node    func(key string) *redis.Client
	broken  func(error)
	ctx     context.Context
	stop    context.CancelFunc
	running sync.WaitGroup
	active  atomic.Int32 // connections

	mu        sync.Mutex
	sharded   bool // until a server refuses
	warned    bool
	listeners map[*redis.Client]*listener
	waiters   map[string]map[*waiter]struct{} // by topic

	mark    Mark      // of the newest hint
	general Mark      // of the newest that was for all waiters on a node
	topical [256]Mark // of the newest for a topic, by its hash
	seed    maphash.Seed
}

// NewHub returns a Hub whose inboxes start with prefix. It does no I/O. It asks
// node for the owner of a key, and calls broken once if pub/sub does not work.
func NewHub(prefix string, cluster bool, node func(key string) *redis.Client, broken func(error)) *Hub {
	h := &Hub{
		prefix: prefix, sharded: cluster, node: node, broken: broken, seed: maphash.MakeSeed(),
		listeners: map[*redis.Client]*listener{}, waiters: map[string]map[*waiter]struct{}{},
	}
	h.ctx, h.stop = context.WithCancel(context.Background())
	return h
}

// A Mark counts hints, so that a caller who joins late can learn of one that it
// may have missed. The confirmation of an inbox is a hint, so 0 can mean none.
type Mark uint64

// Peek returns the inbox on the owner of key, if there is one, for a first
// attempt. Most are granted, so it neither subscribes nor needs a Waiter. Pass
// the mark to [Hub.Join].
func (h *Hub) Peek(key string) (inbox string, mark Mark) {
	if h.active.Load() == 0 {
		return "", 0
	}
	node := h.node(key)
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
	hub    *Hub
	record *waiter
}

// A waiter is the hub's record of a Waiter.
type waiter struct {
	woken chan string
	topic string
	key   string // "" if the topic is a channel
	node  *redis.Client
}

// Join returns a Waiter for the messages about topic in the inbox on the owner
// of key. With no key it is for any message on the channel named topic. Unless
// since is 0, it is woken at once if such a hint may have come after that mark.
func (h *Hub) Join(key, topic string, since Mark) *Waiter {
	w := &waiter{woken: make(chan string, 1), topic: topic, key: key}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.waiters[topic] == nil {
		h.waiters[topic] = map[*waiter]struct{}{}
	}
	h.waiters[topic][w] = struct{}{}
	if since != 0 && since < max(h.general, *h.newest(topic)) {
		wake(w, "")
	}
	return &Waiter{h, w}
}

// newest needs h.mu. Topics that share a place cost each other a needless request.
func (h *Hub) newest(topic string) *Mark {
	return &h.topical[maphash.String(h.seed, topic)%uint64(len(h.topical))]
}

// Leave ends the wait.
func (w *Waiter) Leave() { w.hub.leave(w.record) }

func (h *Hub) leave(w *waiter) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if delete(h.waiters[w.topic], w); len(h.waiters[w.topic]) == 0 {
		delete(h.waiters, w.topic)
		if l := h.listeners[w.node]; l != nil && w.key == "" {
			h.unsubscribe(l, w.topic)
		}
	}
}

// Woken delivers when it is worth asking Redis again, with the message's note, if any.
func (w *Waiter) Woken() <-chan string { return w.record.woken }

// Listen subscribes if need be, and keeps the subscription for a few seconds. It
// returns "" until that is confirmed, and then the channel, or the address of
// the inbox in the form that scripts take. The waiter is woken when the answer changes.
func (w *Waiter) Listen() string { return w.hub.listen(w.record) }

func (h *Hub) listen(w *waiter) string {
	node := h.node(cmp.Or(w.key, w.topic))
	h.mu.Lock()
	defer h.mu.Unlock()
	w.node = node
	l := h.listener(node)
	switch {
	case l == nil:
		return ""
	case w.key == "":
		// Redisson sends either kind of message.
		if classic := h.want(l, channel{w.topic, false}); h.sharded && !h.want(l, channel{w.topic, true}) || !classic {
			return ""
		}
		return w.topic
	}
	if l.inbox.name == "" {
		// A node takes subscriptions only in its own slots.
		number := maphash.String(h.seed, node.Options().Addr) % 1000
		l.inbox = channel{h.prefix + strconv.FormatUint(number, 10) + slot.Tag(slot.Of(w.key)), h.sharded}
		l.address = "p" + l.inbox.name
		if h.sharded {
			l.address = "s" + l.inbox.name
		}
	}
	if !h.want(l, l.inbox) {
		return ""
	}
	return l.address
}

func wake(w *waiter, note string) {
	select {
	case w.woken <- note:
	default:
	}
}

// post delivers a message in an inbox: a topic, and perhaps a note behind a zero
// byte. A topic may have such bytes too. It needs h.mu.
func (h *Hub) post(message string) {
	if topic, note, ok := strings.Cut(message, "\x00"); ok {
		h.wakeTopic(topic, note)
	}
	h.wakeTopic(message, "")
}

// wakeTopic and wakeNode need h.mu.
func (h *Hub) wakeTopic(topic, note string) {
	h.mark++
	*h.newest(topic) = h.mark
	for w := range h.waiters[topic] {
		wake(w, note)
	}
}

func (h *Hub) wakeNode(node *redis.Client) {
	h.mark++
	h.general = h.mark
	for _, waiters := range h.waiters {
		for w := range waiters {
			if w.node == node {
				wake(w, "")
			}
		}
	}
}
