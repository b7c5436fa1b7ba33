//go:build unix

package main

import (
	"context"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/redbaton/redbaton/hold"
)

func (s *site) cron(flags, schedule, script string) *proc {
	s.Helper()
	return s.start(slices.Concat([]string{"cron", "job", schedule}, sh(flags, script))...)
}

func TestEachTickRunsOnOneHost(t *testing.T) {
	onBoth(t, func(s *site) {
		var hosts []*proc
		for range 3 {
			hosts = append(hosts, s.cron("", "@every 250ms", `echo $REDBATON_TICK $REDBATON_TOKEN $REDBATON_NAME >>ticks`))
		}
		for _, p := range hosts {
			p.stderr.await(s, "following the schedule")
		}
		s.awaitLines("ticks", strings.Count(s.read("ticks"), "\n")+8)
		for _, p := range hosts {
			p.signal(syscall.SIGTERM)
			p.exits(0)
		}
		seen, lastToken := map[string]bool{}, int64(0)
		for _, line := range s.awaitLines("ticks", 8) {
			f := strings.Fields(line)
			tick, err := time.Parse(time.RFC3339, f[0])
			token, _ := strconv.ParseInt(f[1], 10, 64)
			if err != nil || tick.UnixMilli()%250 != 0 || seen[f[0]] || token <= lastToken || f[2] != "job" {
				s.Fatalf("%q is wrong in:\n%s", line, s.read("ticks"))
			}
			seen[f[0]], lastToken = true, token
		}
	})
}

func TestShortFirstLeaseOfATickIsNoLoss(t *testing.T) {
	s := onServer(t)
	p := s.cron("--watchdog 1m", "@every 20ms", "echo >>ticks")
	s.awaitLines("ticks", 40)
	if log := p.stderr.String(); strings.Contains(log, "did not renew") {
		t.Error(log)
	}
}

func TestFailedTickIsRecordedAndTheScheduleGoesOn(t *testing.T) {
	s := onServer(t)
	p := s.cron("", "* * * * * *", "exit 3")
	p.stderr.await(t, `(?s)(ERROR.*status 3.*){2}`)
	p.signal(syscall.SIGTERM)
	p.exits(0)
	matches(t, s.run(0, "inspect", "job"), `Outcome: +failed`, `Error: +the command exited with status 3`)
	matches(t, s.run(0, "list"), `job +\* \* \* \* \* \* +20\S+ +failed`)
	matches(t, s.run(0, "list", "--json"), `"outcome": "failed"`, `"pid": `+strconv.Itoa(p.Process.Pid))
}

func TestZoneSetsTheNextTick(t *testing.T) {
	s := onServer(t)
	s.cron("--zone Asia/Tokyo", "0 9 * * *", "true").stderr.await(t, `next=\S+T09:00:00.000\+09:00`)
	s.cron("", "0 9 * * *", "true").stderr.await(t, `next=\S+T09:00:00.000Z`)
}

func TestTimeoutEndsTheGroupBeforeTheNextRun(t *testing.T) {
	s := onServer(t)
	p := s.cron("--timeout 2 --kill-after 1", "@every 200ms", stubborn)
	first := s.awaitPID()
	s.awaitLines("pid", 2)
	if state := stateOf(first); state != "Z" || !strings.HasPrefix(s.read("signals"), "TERM") {
		t.Errorf("the first run is in state %s, and noted %q", state, s.read("signals"))
	}
	p.says("timeout of 2s")
}

func TestStopGivesARunItsGrace(t *testing.T) {
	s := onServer(t)
	p := s.cron("--grace 1m", "@every 200ms", `echo $$ >pid; until [ -e go ]; do sleep 0.05; done; echo >finished`)
	s.awaitPID()
	p.signal(syscall.SIGTERM)
	p.stderr.await(t, "stopping")
	s.write("go", "", 0o600)
	if p.exits(0); s.read("finished") == "" {
		t.Error("the run did not finish")
	}
}

func TestRunEndsAfterTheGraceOrASecondSignal(t *testing.T) {
	t.Parallel()
	for grace, twice := range map[string]bool{"100ms": false, "1h": true} {
		t.Run(grace, func(t *testing.T) {
			s := onServer(t)
			p := s.cron("--grace "+grace, "@every 200ms", idle)
			s.awaitPID()
			p.signal(syscall.SIGTERM)
			if p.stderr.await(t, "stopping"); twice {
				p.signal(syscall.SIGTERM)
			}
			p.exits(0)
			matches(t, s.run(0, "inspect", "job"), `Outcome: +failed`)
		})
	}
}

func TestTickIsEndedBeforeItsExpiredLockIsFree(t *testing.T) {
	s := onServer(t)
	far, proxy := s.behindProxy()
	far.cron("--watchdog 5", "@every 200ms", stubborn)
	pid := s.awaitPID()
	proxy.Blackhole()
	s.awaitState(hold.Job, "job", 0, 0)
	if state, signals := stateOf(pid), s.read("signals"); state != "Z" || signals != "TERM\n" {
		t.Errorf("the run is in state %s, and noted %q", state, signals)
	}
}

func TestRerunRepeatsACrashedTick(t *testing.T) {
	s := onServer(t)
	const script = `echo $REDBATON_TICK >>ticks; exec sleep 20`
	p := s.cron("--rerun --watchdog 2", "@every 1s", script)
	s.awaitLines("ticks", 1)
	p.signal(os.Kill)
	s.cron("--rerun", "@every 1s", script)
	if ticks := s.awaitLines("ticks", 2); ticks[0] != ticks[1] {
		t.Errorf("ticks: %q", ticks)
	}
}

func TestCatchUpRunsTheLatestMissedTick(t *testing.T) {
	s := onServer(t)
	job, err := s.client().Job("job", "@yearly", func(context.Context, time.Time) error { return nil })
	s.must(err)
	_, err = job.RunTick(s.Context(), time.Date(2020, 1, 1, 0, 0, 0, 0, time.UTC))
	s.must(err)
	s.cron("--catch-up", "@yearly", `echo $REDBATON_TICK >>ticks`)
	matches(t, s.awaitLines("ticks", 1)[0], `^`+strconv.Itoa(time.Now().UTC().Year())+`-01-01T00:00:00Z$`)
}
