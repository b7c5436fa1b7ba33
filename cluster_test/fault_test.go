package cluster_test

import (
	"context"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/redbaton/redbaton"
	"github.com/redbaton/redbaton/internal/slot"
	"github.com/redbaton/redbaton/internal/testbed"
	"github.com/redbaton/redbaton/internal/testbed/containers"
	"github.com/redbaton/redbaton/internal/testbed/history"
)

var faultSeed = flag.Uint64("seed", 0, "seed of the fault schedule; by default fixed for the short runs and random for TestSoak")

const (
	faultNodeTimeout = time.Second
	// A failover outlasts this lease, and usually not the longer one of one client.
	faultLease = time.Second
	// The short runs rest between steps, to leave the machine to other tests.
	faultPause = 800 * time.Millisecond

	childID, steadyID = 3, 4
)

// shareMachine is t.Parallel, except in containers. Their networking costs so much
// CPU that two runs on a small machine would jam each other's queues.
func shareMachine(t *testing.T) {
	if !containers.Selected() {
		t.Parallel()
	}
}

func TestPromisesHoldUnderFaults(t *testing.T) {
	shareMachine(t)
	// Each part has a cluster of its own, and meets every client fault.
	for part, servers := range slices.Collect(slices.Chunk(survivableFaults(), 4)) {
		t.Run(strconv.Itoa(part), func(t *testing.T) {
			shareMachine(t)
			f := startFaults(t, max(*faultSeed, 1)+uint64(part), faultPause)
			f.advanceTokens()
			f.play(servers, func(rounds int) bool { return rounds < 4 })
			f.checkAll()
		})
	}
}

func TestTokensRiseUnderFaultsThatBreakExclusion(t *testing.T) {
	shareMachine(t)
	f := startFaults(t, max(*faultSeed, 1), faultPause)
	f.play(excludedFaults, func(rounds int) bool { return rounds < len(excludedFaults) })
	f.checkTokens()
}

// A faultRun is a cluster with four clients at work on it. Three are behind
// proxies, and one is a child process.
type faultRun struct {
	*site
	seed    uint64
	pause   time.Duration
	log     *faultLog
	proxies []*testbed.Proxy
	child   *process
	steady  *redbaton.Client // has the default lease, and no faults of its own

	// A MIGRATE whose connection is killed can leave a key on both nodes.
	migrating sync.Mutex

	began, slowest time.Duration
}

func startFaults(t *testing.T, seed uint64, pause time.Duration) *faultRun {
	t.Log("seed", seed)
	s := ownCluster(t, testbed.WithNodeTimeout(faultNodeTimeout),
		testbed.WithConfig("cluster-replica-no-failover yes", "cluster-replica-validity-factor 0"))
	return &faultRun{site: s, seed: seed, pause: pause, steady: s.client(), log: newFaultLog()}
}

// survivableFaults returns the server faults that locks must survive, as far as
// the back end has them.
func survivableFaults() []fault {
	if containers.Selected() {
		return slices.Concat(serverFaults, partitionFaults)
	}
	return serverFaults
}

// advanceTokens sets the counters ahead. All servers have one clock, so tokens
// would otherwise rise even if a counter were lost.
func (f *faultRun) advanceTokens() {
	for _, tag := range faultTags {
		advanceTokens(f.site, tag)
	}
}

// advanceTokens leaves the counter of key's slot as a server with a fast clock
// would, and returns its value.
func advanceTokens(s *site, key string) int64 {
	ctx, ahead := s.tb.Context(), time.Now().Add(time.Hour).UnixMicro()
	must(s.tb, s.redis(nil).Set(ctx, s.prefix+"token:"+slot.Tag(slot.Of(key)), ahead, 0).Err())
	must(s.tb, s.cluster.WaitHealthy(ctx))
	return ahead
}

// shardOf returns the primary that serves key, and its first replica.
func shardOf(s *site, key string) (primary, replica *testbed.Node) {
	s.tb.Helper()
	primary, err := s.cluster.PrimaryOf(s.tb.Context(), key)
	must(s.tb, err)
	replicas, err := s.cluster.ReplicasOf(s.tb.Context(), primary)
	must(s.tb, err)
	if len(replicas) > 0 {
		replica = replicas[0]
	}
	return primary, replica
}

func (f *faultRun) actor(c *redbaton.Client, id int32, work string) *actor {
	return &actor{Client: c, witness: f.log, rand: rand.New(rand.NewPCG(f.seed, uint64(id))), id: id, work: work, pause: f.pause}
}

// play runs the workloads, and rounds of faults for as long as more says so.
func (f *faultRun) play(servers []fault, more func(rounds int) bool) {
	ctx, stop := context.WithCancel(f.tb.Context())
	var wg sync.WaitGroup
	f.child = f.process(faultChildRole, strconv.FormatUint(f.seed, 10), f.pause.String())
	wg.Go(func() { f.log.hear(f.child.lines) })
	defer func() {
		stop()
		_ = f.child.cmd.Process.Signal(syscall.SIGTERM) // it has said why, if it has ended already
		wg.Wait()
		if f.tb.Failed() {
			f.logFaults(0, history.Now())
		}
	}()

	for i, lease := range []time.Duration{faultLease, 3 * faultLease, faultLease} {
		c, proxy := f.proxied(redbaton.WithWatchdog(lease))
		id := int32(i)
		f.proxies = append(f.proxies, proxy)
		wg.Go(func() { playAll(ctx, c, f.log, id, f.seed, f.pause) })
		wg.Go(func() { f.actor(c, id, "challenge").challenge(ctx, "anchor"+faultTags[i]) })
	}
	wg.Go(func() {
		f.actor(f.client(redbaton.WithWatchdog(faultLease)), steadyID, childLock).challenge(ctx, childLock)
	})

	f.began = history.Now()
	f.awaitProgress()
	r := rand.New(rand.NewPCG(f.seed, 0))
	server, client := faultDeck{all: servers}, faultDeck{all: clientFaults}
	for rounds := 0; more(rounds); rounds++ {
		f.round(r, server.deal(r), client.deal(r), client.deal(r))
	}

	// Progress of a workload may be that of one client. This is progress of each.
	must(f.tb, f.log.awaitGrants(ctx, history.Now(), "client 0", "client 1", "client 2", "client 3"))
}

// awaitProgress fails the test unless every workload is granted again on every shard.
func (f *faultRun) awaitProgress() {
	var works []string
	for _, load := range faultWorkloads {
		for _, tag := range faultTags {
			works = append(works, load.name+tag)
		}
	}
	since := history.Now()
	must(f.tb, f.log.awaitGrants(f.tb.Context(), since, works...))
	f.slowest = max(f.slowest, history.Now()-since)
}

func (f *faultRun) logFaults(from, to time.Duration) {
	for _, s := range f.log.faults {
		if s.ended >= from && s.began <= to {
			f.tb.Logf("  %s on %s, from %v to %v; error: %v", s.name, s.tag, s.began, s.ended, s.err)
		}
	}
}

const shownViolations = 10

func (f *faultRun) reject(violations []history.Violation) {
	for _, v := range violations[:min(len(violations), shownViolations)] {
		f.tb.Error(v)
		at := v.Holds[len(v.Holds)-1].Start
		f.logFaults(at-5*time.Second, at)
	}
}

func (f *faultRun) checkAll() {
	took := history.Now() - f.began
	violations := history.Check(f.log.holds)
	f.reject(violations)
	for _, text := range f.log.anomalies[:min(len(f.log.anomalies), shownViolations)] {
		f.tb.Error(text)
	}
	if len(f.log.anomalies) > 0 {
		f.logFaults(0, history.Now())
	}
	f.report(took, len(violations)+len(f.log.anomalies))

	testbed.Eventually(f.tb, func(ctx context.Context) error {
		keys, err := f.keys(ctx)
		keys = slices.DeleteFunc(keys, func(key string) bool {
			space, _, _ := strings.Cut(key, ":")
			return slices.Contains([]string{"token", "job-record", "once-done", "latch"}, space)
		})
		if len(keys) > 0 {
			return fmt.Errorf("lock keys are left: %q", keys)
		}
		return err
	})
}

// checkTokens looks at tokens alone. It also wants to see exclusion fail, which
// shows that the faults did lose holds and that the history would tell.
func (f *faultRun) checkTokens() {
	took := history.Now() - f.began
	violations := history.Check(f.log.holds)
	overlaps := len(slices.DeleteFunc(slices.Clone(violations), func(v history.Violation) bool { return v.Rule != history.Limit }))
	violations = slices.DeleteFunc(violations, func(v history.Violation) bool { return v.Rule != history.Tokens })
	f.reject(violations)
	f.report(took, len(violations))
	f.tb.Logf("exclusion failed %d times, as it may under these faults", overlaps)
	if overlaps == 0 {
		f.tb.Error("the faults never let a second holder in, so the tokens were not put to the test")
	}
}

// report prints the figures of a run, and fails it if a fault met no work.
func (f *faultRun) report(took time.Duration, violations int) {
	type tally struct{ faults, held, waiting, through int }
	tallies := map[string]tally{}
	for _, s := range f.log.faults {
		t := tallies[s.name]
		t.faults++
		for _, h := range f.log.holds {
			switch {
			case h.Asked < s.began && s.began < h.Start:
				t.waiting++
			case h.Start < s.began && s.ended < h.End:
				t.through++
				fallthrough
			case h.Start < s.began && s.began < h.End:
				t.held++
			}
		}
		tallies[s.name] = t
	}

	var b strings.Builder
	fmt.Fprintf(&b, "\n%-32s %6s %14s %12s %14s\n", "fault", "times", "held at start", "held to end", "being acquired")
	for _, name := range slices.Sorted(maps.Keys(tallies)) {
		t := tallies[name]
		fmt.Fprintf(&b, "%-32s %6d %14d %12d %14d\n", name, t.faults, t.held, t.through, t.waiting)
		if t.held == 0 {
			f.tb.Errorf("nothing was held when %q struck", name)
		}
	}
	grants, tokens := 0, 0
	for _, name := range slices.Sorted(maps.Keys(f.log.grants)) {
		fmt.Fprintf(&b, "%s %d, ", name, f.log.grants[name])
		grants += f.log.grants[name]
	}
	for _, h := range f.log.holds {
		if h.Token != 0 {
			tokens++
		}
	}
	fmt.Fprintf(&b, "tokens %d\nslowest recovery after healing: %v\n", tokens, f.slowest.Round(time.Millisecond))
	f.tb.Logf("%s%v: %d faults, %d grants, %d violations", &b, took.Round(time.Second), len(f.log.faults), grants, violations)
}
