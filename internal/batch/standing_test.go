package batch

import (
	"strings"
	"testing"
	"time"

	"github.com/redbaton/redbaton/internal/mono"
)

func TestNeededCountRisesAtOnceAndFallsOnlyOnEvidence(t *testing.T) {
	type step struct {
		at     time.Duration
		census census
		view   view
		want   int64
	}
	const long = grace + time.Second
	up := func(n int) census { return census{online: n, live: n} }
	known := func(replicas int, vouched bool) view {
		return view{clustered: true, replicas: replicas, vouched: vouched}
	}

	for name, steps := range map[string][]step{
		"a new replica counts at once": {{0, up(0), view{}, 0}, {0, up(1), view{}, 1}},
		"a disconnected replica counts for the grace period": {
			{0, up(1), view{}, 1}, {0, up(0), view{}, 1}, {grace, up(0), view{}, 1}, {long, up(0), view{}, 0},
		},
		"a frozen replica counts again when it thaws": {
			{0, census{online: 1}, view{}, 1}, {long, census{online: 1}, view{}, 0}, {long, up(1), view{}, 1},
		},
		"a second loss starts the grace period again": {
			{0, up(1), known(2, true), 2}, {long, up(1), known(2, true), 1}, {long, up(0), known(2, true), 2},
		},
		"a primary that may be cut off gives nobody up": {{0, up(0), known(1, false), 1}, {time.Hour, up(0), known(1, false), 1}},
		"the cluster's word is evidence": {
			{0, up(2), known(2, true), 2}, {0, up(1), view{clustered: true, replicas: 2, down: 1}, 1}, {0, up(0), known(0, false), 0},
		},
		"a first sync is not waited for": {
			{0, census{syncing: 1}, view{clustered: true, replicas: 1, empty: 1}, 0}, {0, up(1), known(1, true), 1},
		},
		"a later sync is": {{0, census{syncing: 1}, known(1, true), 1}},
		"a promoted replica starts afresh": {
			{0, census{online: 2, live: 2, history: "a"}, view{}, 2}, {0, census{history: "b", parent: "a"}, view{}, 0},
		},
		"some other primary does not": {
			{0, census{online: 1, live: 1, history: "b", parent: "a"}, view{}, 1}, {0, census{history: "a", parent: "0"}, view{}, 1},
		},
	} {
		var s standing
		start := mono.Now()
		for i, step := range steps {
			for at := s.counted.Add(watchEvery); i > 0 && at < start.Add(step.at); at = at.Add(watchEvery) {
				s.update(s.last, at)
			}
			s.view = step.view
			s.update(step.census, start.Add(step.at))
			if got := s.count.Load(); got != step.want {
				t.Errorf("%s: step %d needs %d, want %d", name, i, got, step.want)
			}
		}
	}
}

func TestGraceNeedsAnUnbrokenWatch(t *testing.T) {
	var s standing
	start := mono.Now()
	s.update(census{online: 1, live: 1}, start)
	s.update(census{}, start)
	s.update(census{}, start.Add(time.Hour))
	if got := s.count.Load(); got != 1 {
		t.Errorf("needs %d, want 1", got)
	}
}

const (
	info = "# Replication\r\nrole:master\r\nconnected_slaves:3\r\n" +
		"slave0:ip=10.0.0.2,port=1,state=online,offset=9,lag=1\r\n" +
		"slave1:ip=10.0.0.3,port=1,state=online,offset=5,lag=14,io-thread=0\r\n" +
		"slave2:ip=10.0.0.4,port=1,state=wait_bgsave,offset=0,lag=0\r\n" +
		"master_replid:b\r\nmaster_replid2:a\r\n"
	nodes = "a 10.0.0.1:1@2 myself,master - 0 0 1 connected 7-9 [5->-c]\n" +
		"b 10.0.0.2:1@2,name slave,fail? a 17 16 1 connected\n" +
		"c 10.0.0.3:1@2 master,fail - 0 16 2 disconnected\n"
)

func TestReadsWhatServersSay(t *testing.T) {
	if got, want := parseCensus(info), (census{online: 2, live: 1, syncing: 1, history: "b", parent: "a"}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
	for i, want := range []member{
		{id: "a", primary: "-", self: true, slot: 7},
		{id: "b", primary: "a", lost: true, pinged: true, slot: -1},
		{id: "c", primary: "-", failed: true, lost: true, slot: -1},
	} {
		if got := parseMembers(nodes)[i]; got != want {
			t.Errorf("got %+v, want %+v", got, want)
		}
	}
}

func FuzzServerText(f *testing.F) {
	f.Add(info)
	f.Add(nodes)
	f.Fuzz(func(t *testing.T, text string) {
		if c := parseCensus(text); c.live > c.online || c.online+c.syncing > strings.Count(text, "state=") {
			t.Errorf("impossible census %+v", c)
		}
		for _, m := range parseMembers(text) {
			if m.slot < -1 || m.slot > 16383 {
				t.Errorf("impossible slot in %+v", m)
			}
		}
	})
}
