package pubsub

import (
	"context"
	"errors"
	"maps"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redbaton/redbaton/internal/backoff"
)

const (
	// A subscription that no waiter has asked for in this time is dropped.
	linger = 2 * time.Second
	// A connection that stays silent after a ping for this long is dead.
	silence    = 3 * time.Second
	checkEvery = 500 * time.Millisecond
	maxBackoff = 30 * time.Second
)

var (
	errIdle   = errors.New("nobody is waiting")
	errSilent = errors.New("no answer to a ping")
	errMoved  = errors.New("the channel's slot has moved")
)

type channel struct {
	name    string
	sharded bool
}

type subscription struct {
	wanted    time.Time
	confirmed bool
}

// A listener is the hub's record of one connection. That is never mended, only replaced:
// go-redis would restore sharded channels in one command, which fails across slots.
type listener struct {
	node  *redis.Client
	nudge chan struct{}

	inbox    channel
	address  string
	channels map[channel]*subscription
	unsent   []channel
	left     []channel // and yet to be unsubscribed
	used     time.Time
	heard    time.Time

	failures int       // connections in a row that confirmed nothing
	retry    time.Time // once it has ended, when another may start
}

// listener returns the working listener on node, if any. It needs h.mu.
func (h *Hub) listener(node *redis.Client) *listener {
	old := h.listeners[node]
	if old != nil && old.retry.IsZero() {
		return old
	}
	if node == nil || h.ctx.Err() != nil || old != nil && time.Now().Before(old.retry) {
		return nil
	}
	l := &listener{node: node, nudge: make(chan struct{}, 1), channels: map[channel]*subscription{}, heard: time.Now()}
	if old != nil {
		l.failures = old.failures
	}
	l.failures++
	// Nobody asks again for a node that has left, or whose client has been replaced.
	maps.DeleteFunc(h.listeners, func(_ *redis.Client, other *listener) bool {
		return !other.retry.IsZero() && time.Since(other.retry) > maxBackoff
	})
	h.listeners[node] = l
	h.active.Add(1)
	h.running.Go(func() { h.run(l) })
	return l
}

// want reports whether ch is confirmed. It needs h.mu.
func (h *Hub) want(l *listener, ch channel) bool {
	sub := l.channels[ch]
	if sub == nil {
		sub = &subscription{}
		l.channels[ch], l.unsent = sub, append(l.unsent, ch)
		h.flush(l)
	}
	sub.wanted = time.Now()
	return sub.confirmed
}

// unsubscribe drops a channel without lingering, since on Redisson's channels a listener
// is taken for a waiter, and others stand back for it. It needs h.mu.
func (h *Hub) unsubscribe(l *listener, name string) {
	for _, ch := range []channel{{name, false}, {name, true}} {
		// The answers to a subscription that is under way would be taken for the next one's.
		if sub := l.channels[ch]; sub != nil && sub.confirmed {
			delete(l.channels, ch)
			l.left, l.used = append(l.left, ch), time.Now()
			h.flush(l)
		}
	}
}

func (h *Hub) flush(l *listener) {
	select {
	case l.nudge <- struct{}{}:
	default:
	}
}

func (h *Hub) run(l *listener) {
	ctx, cancel := context.WithCancelCause(h.ctx)
	conn := l.node.Subscribe(ctx)
	h.running.Go(func() { cancel(h.read(ctx, l, conn)) })
	cancel(h.write(ctx, l, conn))
	h.end(l, context.Cause(ctx))
	_ = conn.Close() // only this ends the read
}

// write keeps the server's subscriptions in step with what waiters want.
func (h *Hub) write(ctx context.Context, l *listener, conn *redis.PubSub) error {
	check := time.NewTicker(checkEvery)
	defer check.Stop()
	for {
		var err error
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-l.nudge:
			h.mu.Lock()
			fresh, left := l.unsent, l.left
			l.unsent, l.left = nil, nil
			h.mu.Unlock()
			if err = each(ctx, left, conn.Unsubscribe, conn.SUnsubscribe); err == nil {
				err = each(ctx, fresh, conn.Subscribe, conn.SSubscribe)
			}
		case <-check.C:
			err = h.tidy(ctx, l, conn)
		}
		if err != nil {
			return err
		}
	}
}

// each sends one command for each channel, since a command takes only one slot.
func each(ctx context.Context, channels []channel, classic, sharded func(context.Context, ...string) error) error {
	for _, ch := range channels {
		send := classic
		if ch.sharded {
			send = sharded
		}
		if err := send(ctx, ch.name); err != nil {
			return err
		}
	}
	return nil
}

// tidy drops unwanted subscriptions and checks that the server is there.
func (h *Hub) tidy(ctx context.Context, l *listener, conn *redis.PubSub) error {
	h.mu.Lock()
	var stale []channel
	for ch, sub := range l.channels {
		if time.Since(sub.wanted) > linger {
			delete(l.channels, ch)
			stale = append(stale, ch)
		}
	}
	idle, quiet := len(l.channels) == 0 && time.Since(l.used) > linger, time.Since(l.heard)
	h.mu.Unlock()
	switch {
	case idle:
		return errIdle
	case quiet > 2*silence:
		return errSilent
	case quiet > silence:
		if err := conn.Ping(ctx); err != nil {
			return err
		}
	}
	return each(ctx, stale, conn.Unsubscribe, conn.SUnsubscribe)
}

func (h *Hub) read(ctx context.Context, l *listener, conn *redis.PubSub) error {
	for {
		msg, err := conn.Receive(ctx)
		if err == nil {
			err = h.deliver(l, msg)
		}
		if err != nil {
			return err
		}
	}
}

func (h *Hub) deliver(l *listener, msg any) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	l.heard = time.Now()
	switch msg := msg.(type) {
	case *redis.Message:
		if msg.Channel == l.inbox.name {
			h.post(msg.Payload)
		} else {
			h.wakeTopic(msg.Channel, "")
		}
	case *redis.Subscription:
		ch := channel{msg.Channel, msg.Kind == "ssubscribe" || msg.Kind == "sunsubscribe"}
		sub := l.channels[ch]
		switch {
		case sub == nil:
			return nil
		case strings.HasSuffix(msg.Kind, "unsubscribe"):
			if sub.confirmed {
				return errMoved
			}
			return nil // the answer to an earlier request of ours
		case ch == l.inbox:
			h.wakeNode(l.node)
		default:
			h.wakeTopic(ch.name, "")
		}
		// A release may have come before the subscription, hence the waking.
		sub.confirmed, l.failures = true, 0
	}
	return nil
}

// end lets the next poll start another listener, later if this one got nowhere.
func (h *Hub) end(l *listener, err error) {
	h.mu.Lock()
	h.active.Add(-1)
	l.retry = time.Now()
	text := strings.ToLower(err.Error())
	_, moved := redis.IsMovedError(err)
	var warn bool
	switch {
	case errors.Is(err, errIdle) && l.failures == 0 || errors.Is(err, redis.ErrClosed) || h.ctx.Err() != nil:
		delete(h.listeners, l.node)
	case h.sharded && strings.Contains(text, "ssubscribe"):
		h.sharded, l.failures = false, 0 // Redis 6.2, or an ACL
	case moved:
		l.retry = l.retry.Add(checkEvery)
	case l.failures > 0:
		l.retry = l.retry.Add(backoff.Delay(l.failures, 25*time.Millisecond, maxBackoff))
		warn = l.failures >= 3 && !h.warned
		h.warned = h.warned || warn
	}
	if l.failures == 0 {
		h.wakeNode(l.node)
	}
	h.mu.Unlock()
	if warn {
		h.broken(err)
	}
}
