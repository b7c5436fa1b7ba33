package cluster_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/redbaton/redbaton/internal/testbed"
	"github.com/redbaton/redbaton/internal/testbed/history"
)

// A fault breaks something, and mends it before it returns.
type fault struct {
	name   string
	strike func(*strike) error
}

// One of these strikes at a time, since two of them together can lose data in
// ways that no lock survives.
var serverFaults = []fault{
	{"primary killed", func(s *strike) error { return s.do(s.primary.Kill, s.elect, s.primary.Restart) }},
	{"primary frozen", func(s *strike) error { return s.do(s.primary.Freeze, s.elect, s.upTo(time.Second/2), s.primary.Thaw) }},
	{"primary killed, replica behind", func(s *strike) error {
		return s.do(s.replica.CutReplication, s.upTo(time.Second), s.primary.Kill, s.elect, s.replica.RestoreReplication, s.primary.Restart)
	}},
	{"manual failover", func(s *strike) error { return s.cluster.Failover(s.ctx, s.replica) }},
	{"replica frozen", func(s *strike) error { return s.do(s.replica.Freeze, s.upTo(3*faultNodeTimeout), s.replica.Thaw) }},
	{"replica restarted", func(s *strike) error { return s.do(s.replica.Kill, s.upTo(2*faultNodeTimeout), s.replica.Restart) }},
	{"slot migrated", func(s *strike) error { return s.do(s.beginMigration, s.finishMigration) }},
	{"slot left half migrated", func(s *strike) error {
		return s.do(s.beginMigration, s.moveSome, s.wait(2*faultLease), s.finishMigration)
	}},
}

var partitionFaults = []fault{
	{"primary cut off", func(s *strike) error { return s.do(s.cutOff(s.primary), s.elect, s.upTo(time.Second), s.cluster.Heal) }},
	{"replica cut off", func(s *strike) error { return s.do(s.cutOff(s.replica), s.upTo(3*faultNodeTimeout), s.cluster.Heal) }},
	{"primary cut off with a client", func(s *strike) error {
		// The other clients go on reaching both sides.
		inside, outside := s.proxies[0], s.proxies[1]
		defer inside.Heal()
		defer outside.Heal()
		inside.Blackhole(slices.DeleteFunc(s.cluster.Addrs(), func(addr string) bool { return addr == s.primary.Addr() })...)
		outside.Blackhole(s.primary.Addr())
		return s.do(s.cutOff(s.primary), s.elect, s.upTo(time.Second), s.cluster.Heal)
	}},
}

// Two of these strike during each of the others. Their number is even, so the two differ.
var clientFaults = []fault{
	{"script cache flushed", func(s *strike) error { return s.do(persist(s.cluster.ScriptFlush)) }},
	{"connections killed", func(s *strike) error {
		s.migrating.Lock()
		defer s.migrating.Unlock()
		return s.do(persist(func(ctx context.Context) error {
			return errors.Join(s.cluster.KillConnections(ctx, testbed.Normal), s.cluster.KillConnections(ctx, testbed.PubSub))
		}))
	}},
	{"replies lost", func(s *strike) error {
		return s.eachProxy(func(p *testbed.Proxy) error { return p.SwallowReply(s.anyWrite()).Wait(s.ctx) })
	}},
	{"requests lost", func(s *strike) error {
		return s.eachProxy(func(p *testbed.Proxy) error { return p.DropRequest(s.anyWrite()).Wait(s.ctx) })
	}},
	{"requests delivered late", func(s *strike) error {
		var held []*testbed.Fault
		err := s.eachProxy(func(p *testbed.Proxy) error {
			held = append(held, p.HoldRequest(s.anyWrite()))
			return held[len(held)-1].Wait(s.ctx)
		})
		// Half the time the senders give up first, and so the requests come after their resends.
		for _, p := range s.proxies {
			if s.rand.IntN(2) == 0 {
				p.CloseConnections()
			}
		}
		for _, f := range held {
			linger(s.ctx, s.within(4*faultLease/time.Duration(len(held))))
			ctx, cancel := context.WithTimeout(s.ctx, 50*time.Millisecond)
			_ = f.Deliver(ctx) // its server may be down or frozen by now
			cancel()
		}
		return err
	}},
	{"slow network, messages lost", func(s *strike) error {
		p := s.proxies[s.rand.IntN(len(s.proxies))]
		p.SetDelay(s.within(faultLease / 4))
		defer p.SetDelay(0)
		p.DropMessages(true)
		defer p.DropMessages(false)
		return s.do(s.wait(faultLease))
	}},
	{"client cut off past its lease", func(s *strike) error {
		s.proxies[2].Blackhole()
		defer s.proxies[2].Heal()
		return s.do(s.wait(faultLease), s.upTo(faultLease))
	}},
	{"client frozen past its lease", (*strike).freezeClient},
}

// The documentation says that these can each let two holders in.
var excludedFaults = []fault{
	{"primary restarted empty", func(s *strike) error { return s.do(s.primary.Restart) }},
	{"keys evicted", func(s *strike) error { return s.primary.Client().FlushAll(s.ctx).Err() }},
	{"given-up replica promoted", func(s *strike) error {
		return s.do(s.replica.CutReplication, s.replica.Freeze, s.wait(3*faultNodeTimeout), s.primary.Kill, s.replica.Thaw,
			s.replica.Takeover, s.replica.RestoreReplication, s.primary.Restart)
	}},
	{"failover in mid-migration", func(s *strike) error {
		// A node that imports a slot ignores news of its owner, and has to be told.
		tell := persist(func(ctx context.Context) error {
			return s.target.Client().Do(ctx, "CLUSTER", "SETSLOT", s.migration.Slot, "NODE", s.replica.ID()).Err()
		})
		err := s.do(s.beginMigration, s.replica.CutReplication, s.moveSome, s.primary.Kill, s.elect, tell, s.replica.RestoreReplication,
			s.upTo(time.Second), s.primary.Restart, s.cluster.WaitHealthy, s.beginMigration)
		if err != nil {
			return err
		}
		s.migration.Replace = true
		return s.do(s.finishMigration)
	}},
}

// A strike is one fault, aimed at the shard of one tag.
type strike struct {
	*faultRun
	ctx              context.Context
	rand             *rand.Rand
	tag              string
	primary, replica *testbed.Node
	target           *testbed.Node // of a migration
	migration        *testbed.Migration
}

type faultStep = func(context.Context) error

func (s *strike) do(steps ...faultStep) error {
	for _, step := range steps {
		if err := step(s.ctx); err != nil {
			return err
		}
	}
	return nil
}

// persist repeats a step that another fault, or a busy machine, may get in the way of.
func persist(step faultStep) faultStep {
	return func(ctx context.Context) error {
		return testbed.Poll(ctx, func(ctx context.Context) error {
			ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
			defer cancel()
			return step(ctx)
		})
	}
}

func (s *strike) within(d time.Duration) time.Duration { return time.Duration(s.rand.Int64N(int64(d))) }

func (s *strike) upTo(d time.Duration) faultStep { return s.wait(s.within(d)) }

func (*strike) wait(d time.Duration) faultStep {
	return func(ctx context.Context) error {
		linger(ctx, d)
		return ctx.Err()
	}
}

// elect lets the replica stand for election, and waits until it has won. The
// rest of the time none may, or a busy machine would add failovers of its own.
func (s *strike) elect(context.Context) error {
	forbid := func(value string) faultStep {
		return persist(func(ctx context.Context) error {
			return s.replica.Client().ConfigSet(ctx, "cluster-replica-no-failover", value).Err()
		})
	}
	return s.do(forbid("no"), func(ctx context.Context) error { return s.replica.WaitRole(ctx, "master") }, forbid("yes"))
}

func (s *strike) cutOff(n *testbed.Node) faultStep {
	return func(ctx context.Context) error { return s.cluster.Partition(ctx, n) }
}

func (s *strike) beginMigration(ctx context.Context) (err error) {
	s.migration, err = s.cluster.BeginMigration(ctx, testbed.Slot(s.tag), s.target)
	return err
}

// moveSome moves about half of the slot's keys.
func (s *strike) moveSome(ctx context.Context) error {
	keys, err := s.primary.Client().ClusterGetKeysInSlot(ctx, s.migration.Slot, 1000).Result()
	keys = slices.DeleteFunc(keys, func(string) bool { return s.rand.IntN(2) == 0 })
	if err != nil || len(keys) == 0 {
		return err
	}
	s.migrating.Lock()
	defer s.migrating.Unlock()
	return testbed.Poll(ctx, func(ctx context.Context) error { return s.migration.MoveKeys(ctx, keys...) })
}

func (s *strike) finishMigration(ctx context.Context) error {
	s.migrating.Lock()
	defer s.migrating.Unlock()
	if err := testbed.Poll(ctx, func(ctx context.Context) error { return s.migration.MoveKeys(ctx) }); err != nil {
		return err
	}
	return s.migration.Finish(ctx)
}

// eachProxy calls fn several times for each client that has a proxy.
func (s *strike) eachProxy(fn func(*testbed.Proxy) error) error {
	for range 4 {
		for _, p := range s.proxies {
			if err := fn(p); err != nil {
				return err
			}
		}
	}
	return nil
}

// anyWrite matches one of the next few scripts, releases or WAITs.
func (s *strike) anyWrite() testbed.Match {
	skip := s.rand.IntN(4)
	return func(r testbed.Request) bool {
		if r.Is("evalsha", "eval", "hdel", "wait") {
			skip--
		}
		return skip < 0
	}
}

// freezeClient stops the child process while it holds a lock, until another has taken that.
func (s *strike) freezeClient() error {
	child := s.child.cmd.Process
	err := testbed.Poll(s.ctx, func(ctx context.Context) error {
		state, err := s.steady.Mutex(childLock).State(ctx)
		if err == nil && (len(state.Holders) == 0 || state.Holders[0].PID == os.Getpid()) {
			err = errors.New("the child does not hold its lock")
		}
		return err
	})
	if err != nil {
		return err
	}
	if err := child.Signal(syscall.SIGSTOP); err != nil {
		return err
	}
	err = s.log.awaitGrants(s.ctx, history.Now(), childLock)
	return errors.Join(err, s.do(s.upTo(faultLease/2)), child.Signal(syscall.SIGCONT))
}

// A faultDeck deals every fault once before it deals any again.
type faultDeck struct {
	all, left []fault
}

func (d *faultDeck) deal(r *rand.Rand) fault {
	if len(d.left) == 0 {
		d.left = slices.Clone(d.all)
		r.Shuffle(len(d.left), func(i, j int) { d.left[i], d.left[j] = d.left[j], d.left[i] })
	}
	f := d.left[0]
	d.left = d.left[1:]
	return f
}

// aim picks the nodes for a round.
func (f *faultRun) aim(r *rand.Rand) strike {
	ctx := f.tb.Context()
	s := strike{faultRun: f, ctx: ctx, tag: faultTags[r.IntN(len(faultTags))]}
	s.primary, s.replica = shardOf(f.site, s.tag)
	others, err := f.cluster.Primaries(ctx)
	must(f.tb, err)
	others = slices.DeleteFunc(others, func(n *testbed.Node) bool { return n == s.primary })
	s.target = others[r.IntN(len(others))]
	return s
}

// round lets faults strike together, while a client
// with the default lease holds a lock on every shard. It returns once all is
// mended and every workload has been granted again.
func (f *faultRun) round(r *rand.Rand, faults ...fault) {
	aimed := f.aim(r)
	anchored, weigh := context.WithCancel(aimed.ctx)
	var anchors, strikes sync.WaitGroup
	defer anchors.Wait()
	defer weigh()
	since := history.Now()
	for _, tag := range faultTags {
		a := f.actor(f.steady, steadyID, "anchor"+tag)
		anchors.Go(func() {
			if a.occupy(anchored, a.work) {
				a.anomaly(a.work + ": a hold with the default lease was lost")
			}
		})
		must(f.tb, f.log.awaitGrants(aimed.ctx, since, a.work))
	}

	errs := make([]error, len(faults))
	for i, fault := range faults {
		s := aimed
		s.rand = rand.New(rand.NewPCG(r.Uint64(), 0))
		strikes.Go(func() {
			linger(s.ctx, s.within(faultLease/2))
			began := history.Now()
			errs[i] = fault.strike(&s)
			f.log.struck(fault.name, s.tag, began, errs[i])
		})
	}
	strikes.Wait()
	must(f.tb, errors.Join(errs...))
	must(f.tb, f.cluster.WaitHealthy(aimed.ctx))
	f.awaitProgress()
}
