package transport

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redbaton/redbaton/internal/mono"
	"github.com/redbaton/redbaton/internal/pool"
	"github.com/redbaton/redbaton/internal/primary"
	"github.com/redbaton/redbaton/lua"
)

const (
	// A primary that lacks a replica is probed this often, and for this long
	// after its last call.
	probeEvery, probeFor = 400 * time.Millisecond, 10 * time.Second
	// surveyTimeout keeps a frozen primary from holding up the others' answers.
	surveyTimeout = 250 * time.Millisecond
)

// probe gathers evidence that the server is still the primary, and finds out
// when a replica answers again. Calls may come too seldom for either.
func (w *watch) probe() {
	r := w.router
	tick := time.NewTicker(probeEvery)
	defer tick.Stop()
	var testing atomic.Bool
	for w.ctx.Err() == nil {
		var wanted, idle, clustered bool
		var acks int
		w.change(func(s *primary.State, now mono.Time) {
			wanted, acks = s.Watch()
			if clustered = s.Clustered(); wanted && now.Sub(w.lastUsed) >= probeFor {
				s.Unwatched()
				wanted, idle = false, true
			}
			w.probing = wanted
		})
		if !wanted {
			if idle && acks == 0 {
				w.pool.Drain() // no WAIT would tell of a failover, so the next call must ask the Sentinels
			}
			return
		}
		// A slow replica may take longer than a round, so this runs aside.
		if acks > 0 && !testing.Swap(true) {
			r.spawn(func() {
				defer testing.Store(false)
				w.testReplicas(acks)
			})
		}
		switch {
		case clustered:
			w.survey()
		case r.givenSlots() != nil:
			w.askSlots()
		default:
			w.redial()
		}
		select {
		case <-tick.C:
		case <-w.ctx.Done():
		}
	}
}

// aside makes an exchange that the node's inspector does not know of, and reports
// whether c still works. If not, cmds must not be read.
func (w *watch) aside(c *pool.Conn, cmds []redis.Cmder) bool {
	ctx, cancel := context.WithTimeout(w.ctx, pool.Timeout)
	defer cancel()
	defer context.AfterFunc(ctx, c.Interrupt)()
	return !errors.Is(c.Exchange(cmds), pool.ErrAbandoned) && !slices.ContainsFunc(cmds, broken)
}

// touch writes, and returns how many replicas have that after a WAIT for acks.
// Only a write tells one that is loading or frozen from one that is well.
func (w *watch) touch(c *pool.Conn, acks int, timeout time.Duration) (got int, ok bool) {
	ctx := context.Background()
	s, _ := w.router.slotOf(w.node)
	touch := lua.Touch(w.key("probe", s))
	write, wait := redis.NewCmd(ctx, touch.WithSource()...), redis.NewCmd(ctx, "wait", acks, timeout.Milliseconds())
	if !w.aside(c, []redis.Cmder{write, wait}) || write.Err() != nil {
		return 0, false
	}
	got, err := wait.Int()
	return got, err == nil
}

// testReplicas finds out whether acks replicas answer again.
func (w *watch) testReplicas(acks int) {
	c, sent := w.pool.Get(), mono.Now()
	got, ok := w.touch(c, acks, time.Second)
	if ok && w.pool.Current(c) {
		w.acknowledged(primary.Ack{Asked: acks, Got: got, Sent: sent, Wrote: true, Probe: true})
	}
	if ok && c.Used() {
		w.pool.Put(c, sent)
	} else {
		c.Close() // a new one would pass for one that has been looked at
	}
}

// recount looks for more replicas than are known. It runs aside, because a count
// in a pipeline cannot wait long enough for a slow one.
func (w *watch) recount(known int) {
	if w.counting.Swap(true) {
		return
	}
	w.router.spawn(func() {
		defer w.counting.Store(false)
		c := w.pool.Fresh() // the pool's own must stay there, to tell of a restart by breaking
		defer c.Close()
		for {
			got, ok := w.touch(c, known+1, primary.MaxTimeout)
			if !ok || got <= known {
				return
			}
			known = got
			w.acknowledged(primary.Ack{Got: got, Probe: true})
		}
	})
}

// redial asks a new connection who it leads to.
func (w *watch) redial() {
	c, sent := w.pool.Fresh(), mono.Now()
	defer c.Close()
	t := newTrailer(primary.Plan{Info: true}, true)
	if w.aside(c, t.appendTo(nil)) && w.learn(c, t, false, sent).err == nil && w.router.IsCluster() {
		w.change(func(s *primary.State, now mono.Time) { s.Reached(sent, now) })
	}
}

// askSlots is redial for a cluster client whose primary the Sentinels choose.
func (w *watch) askSlots() {
	r, sent := w.router, mono.Now()
	ctx, cancel := context.WithTimeout(w.ctx, pool.Timeout)
	defer cancel()
	ranges, err := r.givenSlots()(ctx)
	if err != nil {
		return
	}
	if r.adopt(ranges, w.node); r.serves(w.node) {
		w.change(func(s *primary.State, now mono.Time) { s.Reached(sent, now) })
	}
}

// survey asks every primary what it sees of this one and of its replicas.
func (w *watch) survey() {
	r, sent := w.router, mono.Now()
	ctx, cancel := context.WithTimeout(w.ctx, 2*surveyTimeout)
	defer cancel()
	text, err := w.node.client().ClusterNodes(ctx).Result()
	members := primary.ParseMembers(text)
	if err != nil || !w.seeMembers(members) {
		return
	}
	empty := w.countEmpty(ctx, members)

	ctx, cancel = context.WithTimeout(w.ctx, surveyTimeout)
	defer cancel()
	primaries := members.Primaries()
	answers := make(chan primary.Members, len(primaries))
	for _, p := range primaries {
		if other := r.route(p.Slot, "").client(); other != nil {
			r.spawn(func() { answers <- primary.ParseMembers(other.ClusterNodes(ctx).Val()) })
		}
	}
	var pictures []primary.Members
	for range primaries {
		select {
		case picture := <-answers:
			pictures = append(pictures, picture)
		case <-ctx.Done():
		}
	}
	result := members.Poll(pictures)
	if result.Empty = empty; !result.InTouch {
		r.refresh(w.node) // with no replica to wait for, nothing else would tell of a takeover
	}
	w.change(func(s *primary.State, now mono.Time) { s.Surveyed(result, sent, now) })
}

// countEmpty relies on Redis 7 leaving a replica out of CLUSTER SLOTS until it has data.
func (w *watch) countEmpty(ctx context.Context, members primary.Members) int {
	for _, span := range w.node.client().ClusterSlots(ctx).Val() {
		if len(span.Nodes) > 0 && span.Nodes[0].ID == members.Self().ID {
			return max(members.Replicas()-len(span.Nodes[1:]), 0)
		}
	}
	return 0
}
