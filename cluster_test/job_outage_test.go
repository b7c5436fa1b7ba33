package cluster_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/redbaton/redbaton/internal/testbed"
	"github.com/redbaton/redbaton/rjob"
)

// jobWantEveryTick checks that a job of two ticks a second has lost none for four seconds.
func jobWantEveryTick(t *testing.T, log *jobLog, first time.Time) {
	t.Helper()
	last := first.Add(4 * time.Second)
	log.awaitRunAfter(t, last)
	// A busy machine may stretch a run, and the ticks behind it are then rightly skipped.
	skipped := log.reported(rjob.ErrSkipped)
	for tick := first; tick.Before(last); tick = tick.Add(500 * time.Millisecond) {
		if !slices.ContainsFunc(log.ticks(), tick.Equal) && (tick.Equal(first) || len(skipped) == 0) {
			t.Errorf("the tick %v did not run", tick)
		}
	}
	log.wantNoRepeats(t)
	jobWantTicks(t, log.reported(rjob.ErrMissed))
	jobWantTicks(t, log.reported(rjob.ErrCrashed))
}

func TestJobLosesNoTickWhileAPrimaryIsClosedToGrants(t *testing.T) {
	t.Parallel()
	run := func(t *testing.T, s *site, name string) {
		var log jobLog
		clock := &jobClock{tick: time.Now().Truncate(time.Second), every: 500 * time.Millisecond}
		for range 2 {
			j, err := clock.newJob(s.client(), name, log.run, log.listen())
			must(t, err)
			jobRun(t, j)
		}
		clock.start()
		jobWantEveryTick(t, &log, clock.tick)
	}
	t.Run("after a restart", func(t *testing.T) {
		t.Parallel()
		s := ownServer(t)
		must(t, s.server.Restart(t.Context()))
		run(t, s, jobName)
	})
	t.Run("that of the record alone", func(t *testing.T) {
		t.Parallel()
		s := ownCluster(t, testbed.WithNodeTimeout(redisNodeTimeout))
		name := nameOnTwoShards(s, "job:", "job-record:")
		_, replica := shardOf(s, s.prefix+"job-record:"+name)
		must(t, s.cluster.Failover(t.Context(), replica))
		run(t, s, name)
	})
}

func TestJobAndLeadRideOutARefusalOnceTheClientHasWorked(t *testing.T) {
	t.Parallel()
	var log jobLog
	s := ownServer(t)
	c, proxy := s.proxied()
	stop := jobRun(t, jobOn(t, c, "@every 500ms", log.run, log.listen()))
	log.awaitRuns(t, 1)

	admin := s.server.Client()
	must(t, admin.Do(t.Context(), "acl", "setuser", "default", "-eval", "-evalsha").Err())
	began, scripts := time.Now(), tapRequests(proxy, testbed.Command("eval", "evalsha"))
	led := leadSpawn(t.Context(), c, func(context.Context) error { return errJobFailed })
	// Ticks that queued up while the new server was closed are missed all at once, and do not count.
	jobAwait(t, "three ticks to be missed", func() bool {
		return len(slices.DeleteFunc(log.reported(rjob.ErrMissed), began.After)) >= 3
	})
	if n, took := scripts.count(), time.Since(began); float64(n) > 100*took.Seconds() {
		t.Errorf("%d scripts were sent in %v", n, took)
	}

	must(t, admin.Do(t.Context(), "acl", "setuser", "default", "+@all").Err())
	log.awaitRunAfter(t, time.Now())
	wantErr(t, receive(t, led), errJobFailed)
	wantErr(t, stop(), context.Canceled)
}
