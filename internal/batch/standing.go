package batch

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redbaton/redbaton/hold"
	"github.com/redbaton/redbaton/internal/mono"
)

const (
	waitMillis = 500
	// A census rides on a batch when the last is older than this.
	censusEvery = 100 * time.Millisecond
	// Without INFO the census is a WAIT for one replica too many, which holds up
	// its batch, so it is short and rare.
	blindWaitMillis  = 50
	blindCensusEvery = 5 * time.Second
	// A replica that is silent for this long is given up. With the default lease
	// that is soon enough to save the holds on its primary.
	grace = 10 * time.Second
	// In a longer gap between censuses the replica may have been back, so the
	// grace period starts again. A timer closes the gaps while one is missing.
	maxGap, watchEvery = 6 * time.Second, time.Second
	// Replicas report once a second.
	maxLagSeconds = 2
)

// standing tracks how many replicas must acknowledge a primary's writes. The
// count rises at once. It falls only on evidence that the missing replica is
// the one in trouble, and not this primary, which the replica may be replacing.
type standing struct {
	count atomic.Int64
	due   atomic.Int64 // when the next census is; 0 before the first
	blind atomic.Bool  // the server hides INFO

	mu         sync.Mutex
	last       census
	counted    mono.Time
	watching   bool      // a census is due by timer
	shortSince mono.Time // since when replicas are missing, or 0
	view       view
}

// A census is what a primary says of its replicas.
type census struct {
	online  int // includes frozen ones, omits disconnected ones
	live    int // online, and heard from lately
	syncing int
	history string // the replication id
	parent  string // that of the primary which this one replaced
	replica bool
}

func parseCensus(info string) (c census) {
	for line := range strings.Lines(info) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), ":")
		switch {
		case name == "role":
			c.replica = value != "master"
		case name == "master_replid":
			c.history = value
		case name == "master_replid2":
			c.parent = value
		case !strings.HasPrefix(name, "slave") || !strings.Contains(value, "state="):
		case !strings.Contains(value, "state=online"):
			c.syncing++
		default:
			c.online++
			_, lag, _ := strings.Cut(value, "lag=")
			lag, _, _ = strings.Cut(lag, ",")
			if seconds, _ := strconv.Atoi(lag); seconds <= maxLagSeconds {
				c.live++
			}
		}
	}
	return c
}

func (n *node) need() int {
	if !n.router.Ack {
		return 0
	}
	return max(int(n.standing.count.Load()), n.router.MinReplicas)
}

// An acknowledgement is the end of a pipeline, which says whether its writes count.
type acknowledgement struct {
	asked      int
	wait, over *redis.Cmd
	info       *redis.StringCmd
}

func (n *node) request(ctx context.Context, pipe redis.Pipeliner) acknowledgement {
	s := &n.standing
	a := acknowledgement{asked: n.need()}
	due := mono.Now() >= mono.Time(s.due.Load())
	if a.asked > 0 || due {
		a.wait = pipe.Do(ctx, "wait", a.asked, waitMillis)
	}
	switch {
	case due && s.blind.Load():
		a.over = pipe.Do(ctx, "wait", max(a.asked, int(s.count.Load()))+1, blindWaitMillis)
	case due:
		a.info = pipe.Info(ctx, "replication")
	}
	return a
}

// judge returns nil if the writes before a count.
func (n *node) judge(ctx context.Context, a acknowledgement) error {
	if a.wait == nil {
		return nil
	}
	acked, err := a.wait.Int()
	switch {
	case hidden(err), hungUp(err) && n.standing.due.Load() == 0 && n.hangsUpOnWait(ctx):
		return permanent{fmt.Errorf("%w: the server refuses WAIT; allow it, or accept the risk with WithReplicaAck(false): %w",
			hold.ErrNotReplicated, err)}
	case answered(err):
		return fmt.Errorf("%w: %w", errDemoted, err)
	case err != nil:
		return unavailable(n.describe(err))
	}
	if a.over != nil {
		more, _ := a.over.Int()
		acked = max(acked, more)
	}
	if a.info != nil || a.over != nil || acked < a.asked {
		if err := n.recount(ctx, a.info, acked); err != nil {
			return err
		}
	}
	switch need := n.need(); {
	case acked >= need:
		return nil
	case a.asked < need:
		return errRecounted
	default:
		return fmt.Errorf("%w: %w", hold.ErrNotReplicated, n.describe(fmt.Errorf("%d of %d answered", acked, need)))
	}
}

// hangsUpOnWait tells a proxy that does not know WAIT from a broken connection.
func (n *node) hangsUpOnWait(ctx context.Context) bool {
	for range 3 {
		if n.rdb.Ping(ctx).Err() != nil || !hungUp(n.rdb.Process(ctx, once{redis.NewCmd(ctx, "wait", 0, 0)})) {
			return false
		}
	}
	return true
}

// recount takes a census, from info if that came with the batch.
func (n *node) recount(ctx context.Context, info *redis.StringCmd, acked int) error {
	s := &n.standing
	if info == nil && !s.blind.Load() {
		info = n.rdb.Info(ctx, "replication")
	}
	c, every := census{online: acked, live: acked}, blindCensusEvery
	if info != nil {
		switch err := info.Err(); {
		case hidden(err):
			s.blind.Store(true)
			s.due.Store(0)
			return errRecounted
		case err != nil:
			return unavailable(n.describe(err))
		}
		c, every = parseCensus(info.Val()), censusEvery
	}
	if c.replica {
		return errDemoted
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	if err := n.look(ctx, c.live); err != nil {
		return err
	}
	now := mono.Now()
	s.update(c, now)
	s.due.Store(int64(now.Add(every)))
	if c.live < int(s.count.Load()) && now.Sub(s.shortSince) <= 2*grace && !s.watching {
		s.watching = true
		time.AfterFunc(watchEvery, func() { n.router.spawn(n.watch) })
	}
	return nil
}

// watch takes a census for callers that come too seldom to see a grace period through.
func (n *node) watch() {
	s, ctx := &n.standing, n.router.ctx
	s.mu.Lock()
	s.watching = false
	s.mu.Unlock()
	var acked int
	var err error
	if s.blind.Load() {
		acked, err = n.rdb.Do(ctx, "wait", s.count.Load(), blindWaitMillis).Int()
	}
	if err == nil {
		_ = n.recount(ctx, nil, acked) // the next batch meets the same error
	}
}

// update needs s.mu.
func (s *standing) update(c census, now mono.Time) {
	count := int(s.count.Load())
	if c.parent != "" && c.parent == s.last.history {
		count = 0 // the address now leads to a promoted replica
	}
	expected, vouched := max(count, c.online), true
	if s.view.clustered {
		// The cluster remembers replicas that this client never saw. One in its
		// first sync cannot be promoted, and is not yet waited for.
		expected, vouched = s.view.replicas-s.view.down-min(c.syncing, s.view.empty), s.view.vouched
	}
	switch {
	case c.live >= expected:
		s.shortSince = 0
	case s.shortSince == 0 || c.live < s.last.live || now.Sub(s.counted) > maxGap:
		s.shortSince = now
	case vouched && now.Sub(s.shortSince) > grace:
		expected = 0
	}
	s.last, s.counted = c, now
	s.count.Store(int64(max(expected, c.live)))
}
