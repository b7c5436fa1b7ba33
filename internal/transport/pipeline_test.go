package transport

import (
	"context"
	"errors"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/redbaton/redbaton/hold"
	"github.com/redbaton/redbaton/internal/mono"
	"github.com/redbaton/redbaton/lua"
)

// Each call takes the pipeline of the last, whose discovery is still running.
// Under the race detector, that shows whether the two share anything.
func TestCallsLeaveAStuckDiscoveryBehind(t *testing.T) {
	thaw := make(chan struct{})
	rdb := redis.NewClusterClient(&redis.ClusterOptions{ClusterSlots: func(context.Context) ([]redis.ClusterSlot, error) {
		<-thaw
		return nil, errSilent
	}})
	defer rdb.Close()
	r, err := New(rdb, Config{})
	if err != nil {
		t.Fatal(err)
	}
	defer func() {
		close(thaw)
		r.Close()()
	}()
	for i := range 3 {
		c := NewCall(lua.Touch("key"), mono.Now(), 0)
		r.Send(c)
		if <-c.Done(); !errors.Is(c.Err, hold.ErrUnavailable) {
			t.Errorf("call %d: got %v, want ErrUnavailable", i, c.Err)
		}
	}
}
