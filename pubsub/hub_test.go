package pubsub

import (
	"context"
	"net"
	"strconv"
	"testing"
	"testing/synctest"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
)

func TestNodesThatAreGoneAreForgotten(t *testing.T) {
	logging.Disable()
	synctest.Test(t, func(t *testing.T) {
		var node *redis.Client
		h := NewHub("inbox:", true, func(string) *redis.Client { return node }, func(error) {})
		w := h.Join("key", "topic", 0)
		for i := range 20 {
			node = redis.NewClient(&redis.Options{
				Addr:   "127.0.0.1:" + strconv.Itoa(i),
				Dialer: func(context.Context, string, string) (net.Conn, error) { return nil, net.ErrClosed },
			})
			w.Listen()
			synctest.Sleep(2 * maxBackoff)
			_ = node.Close()
		}
		if h.Close()(); len(h.listeners) != 1 {
			t.Errorf("%d listeners are kept, want only the last", len(h.listeners))
		}
	})
}
