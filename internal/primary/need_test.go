package primary

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/redbaton/redbaton/internal/slot"
)

// write has got replicas acknowledge a write.
func (s *scene) write(got int) {
	s.Acknowledged(Ack{Asked: s.Need(), Got: got, Sent: s.now, Wrote: true}, s.now)
}

func (s *scene) wantNeed(want int, when string) {
	s.Helper()
	if got := s.Need(); got != want {
		s.Fatalf("%s: needs %d, want %d", when, got, want)
	}
}

// giveUp has the replicas fall silent, for long enough and with evidence.
func (s *scene) giveUp() {
	s.write(0)
	s.pass(Grace)
	s.Reached(s.now, s.now)
}

func TestNeedRisesAtOnce(t *testing.T) {
	s := meet(t, standalone, nil)
	if s.wantNeed(0, "alone"); !s.Plan(s.now, false, true).Wait {
		t.Error("the first write does not find out whether WAIT works")
	}
	if s.write(0); s.Plan(s.now, false, true).Wait || !s.Well(s.now) {
		t.Error("it waits for nobody")
	}
	s.look(online(1))
	s.wantNeed(1, "INFO shows a replica")
	s.write(2)
	if p := s.Plan(s.now, false, true); !p.Wait || p.Acks != 2 {
		t.Errorf("after WAIT has shown two: %+v", p)
	}
}

func TestNeedFallsOnlyAfterGraceAndOnFreshEvidence(t *testing.T) {
	s := meet(t, standalone, online(1))
	s.write(1)
	s.look(online(0))
	s.write(0)
	if watch, probe := s.Watch(); !watch || probe != 1 || !s.Status(s.now).Short || s.Well(s.now) {
		t.Errorf("watch is %v for %d, with %+v", watch, probe, s.Status(s.now))
	}
	s.pass(Grace - 1)
	s.Reached(s.now, s.now)
	s.wantNeed(1, "within the grace period")
	s.pass(time.Hour)
	s.write(0)
	s.look(nil)
	s.wantNeed(1, "with no evidence since")
	s.Reached(s.now.Add(-evidenceLasts), s.now)
	s.wantNeed(1, "with evidence that was slow to come")
	s.Reached(s.now, s.now)
	s.wantNeed(0, "with evidence")
}

func TestReplacedPrimaryStopsGrantingBeforeItsSuccessorStarts(t *testing.T) {
	s := meet(t, sentinel, online(1))
	if s.giveUp(); s.Unproven(s.now) || !s.Unproven(s.now.Add(ClosedFor-1)) {
		t.Error("the evidence does not count, or lasts too long")
	}
}

func TestReplicaCountsAgainOnlyWhenItAcknowledgesAWrite(t *testing.T) {
	s := meet(t, standalone, online(1))
	s.giveUp()
	s.look(online(1))
	s.Acknowledged(Ack{Got: 1, Sent: s.now}, s.now)
	s.wantNeed(0, "online, as one that is loading is too")
	watch, probe := s.Watch()
	s.Acknowledged(Ack{Asked: probe, Got: probe, Sent: s.now, Wrote: true, Probe: true}, s.now)
	s.wantNeed(1, "after a probe")
	if still, _ := s.Watch(); !watch || still || s.Unproven(s.now.Add(time.Hour)) {
		t.Errorf("watch was %v, and is %v", watch, still)
	}
}

func TestGraceStartsAgain(t *testing.T) {
	for name, event := range map[string]func(*scene){
		"at a second loss":        func(s *scene) { s.write(0) },
		"after an answer":         func(s *scene) { s.write(2); s.write(1) },
		"after a gap in watching": func(s *scene) { s.Unwatched(); s.write(1) },
	} {
		s := meet(t, standalone, online(2))
		s.write(1)
		s.pass(Grace - time.Second)
		event(s)
		s.pass(time.Second)
		s.Reached(s.now, s.now)
		s.wantNeed(2, name)
	}
}

func TestNewClientDoesNotWaitAgainForAReplicaThatIsLongSilent(t *testing.T) {
	s := meet(t, standalone, func(i *Info) { i.Online, i.Silent = 2, 1 })
	s.wantNeed(2, "with no evidence")
	s.Reached(s.now, s.now)
	s.wantNeed(1, "with evidence")
}

func TestSlowReplicaGetsALongerWaitWhileItIsSlow(t *testing.T) {
	s := meet(t, standalone, online(1))
	for _, c := range []struct {
		got        int
		took, want time.Duration
	}{{1, 0, minTimeout}, {0, minTimeout, MaxTimeout}, {1, minTimeout * 3 / 2, MaxTimeout}, {1, 0, minTimeout}} {
		s.pass(c.took)
		s.Acknowledged(Ack{Asked: 1, Got: c.got, Sent: s.now.Add(-c.took), Wrote: true}, s.now)
		if got := s.Plan(s.now, false, true).Timeout; got != c.want {
			t.Errorf("after %+v: %v", c, got)
		}
	}
}

func TestSettingsOverruleWhatIsSeen(t *testing.T) {
	floor := meet(t, Config{Ack: true, MinReplicas: 1}, online(1))
	floor.giveUp()
	floor.wantNeed(1, "with a floor")
	off := meet(t, Config{}, online(1))
	if off.wantNeed(0, "with acknowledgement off"); off.Plan(off.now, false, true).Wait {
		t.Error("it sends WAIT")
	}
}

func TestUnderSentinelAPrimaryWithNoReplicaMayBeTheOldOne(t *testing.T) {
	s := meet(t, sentinel, nil)
	if s.wantNeed(1, "at first"); !s.Unproven(s.now) {
		t.Error("it is believed")
	}
	s.giveUp()
	s.wantNeed(0, "once the Sentinels have kept to it")
}

func TestOnlyThePromotedReplicaStartsAfresh(t *testing.T) {
	for parent, want := range map[string]int{"a": 0, "another": 2} {
		s := meet(t, sentinel, online(2))
		s.look(func(i *Info) { i.ID, i.History, i.Parent, i.Online = "two", "b", parent, 0 })
		s.wantNeed(want, "the successor of "+parent)
	}
}

func TestReplicasAreCountedByWaitWhereInfoDoesNot(t *testing.T) {
	s := meet(t, standalone, func(i *Info) { i.HasRole = false })
	if !s.Plan(s.now, false, true).Count {
		t.Fatal("they are not")
	}
	s.Acknowledged(Ack{Got: 1, Sent: s.now, Wrote: true, Probe: true, Count: true}, s.now)
	if s.wantNeed(1, "counted"); s.Plan(s.now, false, true).Count || !s.Plan(s.now.Add(countEvery), false, true).Count {
		t.Error("they are counted with every write, or only once")
	}
}

// picture returns what self sees of the primaries a, b and c, and of r, a replica of a.
func picture(self string, flags map[string]string) Members {
	var text strings.Builder
	for _, n := range [][4]string{{"a", "master", "-", "0-9"}, {"b", "master", "-", "10"}, {"c", "master", "-", "11-16383"}, {"r", "slave", "a", ""}} {
		if n[0] == self {
			n[1] = "myself," + n[1]
		}
		fmt.Fprintf(&text, "%s 10.0.0.1:1@2 %s%s %s 0 16 1 connected %s\n", n[0], n[1], flags[n[0]], n[2], n[3])
	}
	return ParseMembers(text.String())
}

func TestInAClusterOnlyItsWordGivesAReplicaUp(t *testing.T) {
	noReplica, noPrimary := map[string]string{"r": ",fail?"}, map[string]string{"a": ",fail?"}
	for name, c := range map[string]struct {
		others         []Members
		atOnce, inTime int
	}{
		"the primary may be cut off":      {nil, 1, 1},
		"the others have lost it":         {[]Members{picture("b", noPrimary), picture("c", noPrimary)}, 1, 1},
		"it and its replica vote again":   {[]Members{picture("a", noReplica), picture("r", noReplica)}, 1, 1},
		"most are in touch with it":       {[]Members{picture("b", nil)}, 1, 0},
		"most have lost the replica, too": {[]Members{picture("b", noReplica)}, 0, 0},
	} {
		s, own := meet(t, clustered, nil), picture("a", noReplica)
		if !s.Plan(s.now, false, true).Members || !s.SeeMembers(own, s.now) || !s.Clustered() || s.Plan(s.now, false, true).Members {
			t.Fatal("the members are not asked for exactly once")
		}
		survey := own.Poll(append(c.others, own))
		s.write(0)
		s.Surveyed(survey, s.now, s.now)
		s.wantNeed(c.atOnce, name)
		s.pass(Grace)
		s.Reached(s.now, s.now)
		s.Surveyed(survey, s.now, s.now)
		s.wantNeed(c.inTime, name+", after the grace period")
	}
}

func TestReplicaThatLooksLostForAMomentStaysGivenUp(t *testing.T) {
	s := meet(t, clustered, nil)
	s.SeeMembers(picture("a", nil), s.now)
	s.write(0)
	s.pass(Grace)
	for _, down := range []int{0, 1, 0} {
		s.Surveyed(Survey{Down: down, InTouch: true}, s.now, s.now)
		s.wantNeed(0, fmt.Sprint("with ", down, " down"))
	}
}

func TestReplicaFlaggedAsFailedIsLookedForButNotWaitedFor(t *testing.T) {
	s, ms := meet(t, clustered, nil), picture("a", map[string]string{"r": ",fail"})
	s.SeeMembers(ms, s.now)
	if s.wantNeed(0, "flagged"); ms.Replicas() != 0 || !s.Plan(s.now.Add(infoEvery), false, true).Members {
		t.Error("its return would go unnoticed")
	}
	s.look(online(1))
	s.wantNeed(1, "online again")
}

// All of this happens before INFO or CLUSTER NODES is due again.
func TestReplicaThatIsBackIsNoticedByTheNextWrite(t *testing.T) {
	failed, well := picture("a", map[string]string{"r": ",fail"}), picture("a", nil)
	for name, c := range map[string]struct {
		before, after Members
		down, online  int
	}{
		"online, and still flagged":     {failed, failed, 0, 1},
		"come and gone":                 {failed, well, 0, 0},
		"come and gone, before flagged": {well, well, 1, 0},
	} {
		s := meet(t, clustered, func(i *Info) { i.Syncs = 7 })
		s.SeeMembers(c.before, s.now)
		s.Surveyed(Survey{Down: c.down}, s.now, s.now)
		s.SeeSyncs(7, s.now)
		if p := s.Plan(s.now, false, true); !p.Syncs || p.Info || p.Members || p.Acks != 0 {
			t.Fatalf("%s: while it is away: %+v", name, p)
		}
		s.SeeSyncs(8, s.now)
		if p := s.Plan(s.now, false, true); p.Acks == 0 && (!s.Returning(s.now) || !p.Info || !p.Members) {
			t.Fatalf("%s: a write counts with %+v", name, p)
		}
		s.look(func(i *Info) { i.Syncs, i.Online = 8, c.online })
		s.SeeMembers(c.after, s.now)
		if s.wantNeed(1, name); s.Returning(s.now.Add(heardWithin)) {
			t.Errorf("%s: the cluster is asked with every write for good", name)
		}
		s.SeeMembers(well, s.now)
		if p := s.Plan(s.now, false, true); p.Syncs || p.Info || p.Members {
			t.Errorf("%s: it is still looked for: %+v", name, p)
		}
	}
}

func TestFrozenReplicaThatIsStillOnlineHasNotComeBack(t *testing.T) {
	s := meet(t, clustered, func(i *Info) { i.Online, i.Syncs = 1, 7 })
	s.SeeMembers(picture("a", map[string]string{"r": ",fail"}), s.now)
	s.SeeSyncs(7, s.now)
	if s.wantNeed(0, "flagged"); s.Returning(s.now) {
		t.Error("it passes for one that is back")
	}
}

func TestFirstSyncIsNotWaitedForButALaterOneIs(t *testing.T) {
	for empty, want := range []int{1, 0} {
		s := meet(t, clustered, func(i *Info) { i.Syncing = 1 })
		s.SeeMembers(picture("a", nil), s.now)
		s.Surveyed(Survey{Empty: empty}, s.now, s.now)
		s.wantNeed(want, fmt.Sprint(empty, " without data"))
	}
}

func TestReplicaThatIsExcusedForAMomentGetsNoSecondGrace(t *testing.T) {
	for name, c := range map[string]struct {
		excuse Survey
		then   func(*scene)
		want   int
	}{
		"syncing, and then loading": {Survey{Empty: 1}, func(*scene) {}, 0},
		"lost, and then frozen":     {Survey{Down: 1}, func(*scene) {}, 0},
		"it has answered since":     {Survey{Empty: 1}, func(s *scene) { s.write(1) }, 1},
		"it was excused for long":   {Survey{Empty: 1}, func(s *scene) { s.pass(Grace) }, 1},
	} {
		s := meet(t, clustered, func(i *Info) { i.Syncing = 1 })
		s.SeeMembers(picture("a", nil), s.now)
		s.write(0)
		s.pass(minTimeout)
		s.Surveyed(c.excuse, s.now, s.now)
		s.wantNeed(0, name)
		c.then(s)
		s.look(func(i *Info) { i.Syncing, i.Online = 0, 1 })
		s.write(0)
		s.pass(Grace - minTimeout)
		s.Surveyed(Survey{InTouch: true}, s.now, s.now)
		s.wantNeed(c.want, name)
	}
}

func TestDemotedPrimaryIsExcusedNoReplica(t *testing.T) {
	s := meet(t, clustered, online(1))
	s.SeeMembers(picture("a", nil), s.now)
	if s.SeeMembers(picture("r", nil), s.now) {
		t.Error("it passes for a primary")
	}
	s.wantNeed(1, "demoted")
}

const (
	replicationText = "# Replication\r\nrole:master\r\nconnected_slaves:3\r\n" +
		"slave0:ip=10.0.0.2,port=1,state=online,offset=9,lag=1\r\n" +
		"slave1:ip=10.0.0.3,port=1,state=online,offset=5,lag=14,io-thread=0\r\n" +
		"slave2:ip=10.0.0.4,port=1,state=wait_bgsave,offset=0,lag=0\r\n" +
		"master_replid:b\r\nmaster_replid2:a\r\nsync_full:3\r\nsync_partial_ok:2\r\nsync_partial_err:1\r\n"
	nodesText = "a 10.0.0.1:1@2 myself,master - 0 0 1 connected 7-9 [5->-c]\n" +
		"b 10.0.0.2:1@2,name slave,fail? a 17 16 1 connected\n" +
		"c 10.0.0.3:1@2 master,fail - 0 16 2 disconnected\n"
)

func TestReadsReplicasAndMembers(t *testing.T) {
	if got, want := ParseInfo(replicationText), (Info{HasRole: true, History: "b", Parent: "a", Online: 2, Silent: 1, Syncing: 1, Syncs: 5}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
	for i, want := range []Member{
		{ID: "a", Primary: "-", Self: true, Slot: 7},
		{ID: "b", Primary: "a", Lost: true, Pinged: true, Slot: -1},
		{ID: "c", Primary: "-", Failed: true, Lost: true, Slot: -1},
	} {
		if got := ParseMembers(nodesText)[i]; got != want {
			t.Errorf("got %+v, want %+v", got, want)
		}
	}
}

func FuzzNoServerTextGetsBelowTheFloor(f *testing.F) {
	f.Add(replicationText)
	f.Add(nodesText)
	f.Add("run_id:x\nuptime_in_seconds:-1\nrdb_last_load_keys_loaded:1\nmaxmemory:1\nused_memory:99\nmaxmemory_policy:allkeys-lru\nevicted_keys:1e9")
	f.Fuzz(func(t *testing.T, text string) {
		info, members := ParseInfo(text), ParseMembers(text)
		if info.Silent > info.Online || info.Age < 0 {
			t.Errorf("impossible %+v", info)
		}
		for _, m := range members {
			if m.Slot < -1 || m.Slot >= slot.Count {
				t.Errorf("impossible slot in %+v", m)
			}
		}
		s := meet(t, Config{Ack: true, MinReplicas: 1, EvictionCheck: true, Cluster: true}, func(i *Info) { *i = info })
		s.SeeMembers(members, s.now)
		s.Surveyed(members.Poll([]Members{members}), s.now, s.now)
		if p := s.Plan(s.now, false, true); p.Acks < 1 || p.Timeout <= 0 || s.Explain(Full) == nil {
			t.Errorf("it plans %+v", p) // a timeout of 0 would wait for ever
		}
	})
}
