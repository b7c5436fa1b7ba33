package batch

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redbaton/redbaton/internal/mono"
	"github.com/redbaton/redbaton/internal/slot"
)

// surveyTimeout keeps a frozen primary from holding up the others' answers.
const surveyTimeout = 250 * time.Millisecond

// A view is what the cluster says of one primary's replicas.
type view struct {
	taken     mono.Time
	clustered bool
	replicas  int  // that the cluster has not flagged as failed
	down      int  // of those, the ones that most primaries have lost
	empty     int  // of those, the ones that have never had data
	vouched   bool // most primaries are in touch with this one
	expecting bool // a replica may be about to join or return
}

// A member is one line of CLUSTER NODES.
type member struct {
	id, primary  string
	self, failed bool
	lost         bool // disconnected, or suspected of failing
	pinged       bool // a ping is waiting for its answer
	slot         int  // one that it serves, or -1
}

func parseMembers(text string) (members []member) {
	for line := range strings.Lines(text) {
		f := strings.Fields(line)
		if len(f) < 8 {
			continue
		}
		flags := strings.Split(f[2], ",")
		m := member{id: f[0], primary: f[3], pinged: f[4] != "0", slot: -1}
		m.self, m.failed = slices.Contains(flags, "myself"), slices.Contains(flags, "fail")
		m.lost = m.failed || slices.Contains(flags, "fail?") || f[7] != "connected"
		if len(f) > 8 {
			first, _, _ := strings.Cut(f[8], "-")
			if s, err := strconv.ParseUint(first, 10, 16); err == nil && s < slot.Count {
				m.slot = int(s)
			}
		}
		members = append(members, m)
	}
	return members
}

func self(members []member) member {
	if i := slices.IndexFunc(members, func(m member) bool { return m.self }); i >= 0 {
		return members[i]
	}
	return member{slot: -1}
}

// look brings the view up to date, more eagerly the more is amiss. It needs
// n.standing.mu.
func (n *node) look(ctx context.Context, live int) error {
	s := &n.standing
	maxAge := 10 * time.Second
	switch {
	case n.router.cluster == nil:
		return nil
	case live < int(s.count.Load()) || s.view.expecting:
		maxAge = censusEvery
	case live != s.view.replicas:
		maxAge = time.Second
	}
	if mono.Now().Sub(s.view.taken) < maxAge {
		return nil
	}

	text, err := n.rdb.ClusterNodes(ctx).Result()
	if err != nil && !hidden(err) {
		return unavailable(n.describe(err))
	}
	members := parseMembers(text)
	me := self(members)
	if me.id != "" && me.primary != "-" {
		return errDemoted // since the census; it has no replicas now, but that excuses none
	}
	var replicas []string
	var expecting bool
	for _, m := range members {
		switch {
		case m.primary == me.id && !m.failed:
			replicas = append(replicas, m.id)
		case m.primary == me.id, live == 0 && !m.self && m.primary == "-" && m.slot < 0:
			expecting = true // the second may be the primary that this one replaced
		}
	}
	s.view = view{clustered: me.id != "", replicas: len(replicas), expecting: expecting}
	if live < len(replicas) {
		s.view.empty = n.countEmpty(ctx, me.id, len(replicas))
		s.view.down, s.view.vouched = n.survey(ctx, members, replicas)
	}
	s.view.taken = mono.Now()
	return nil
}

// countEmpty relies on Redis 7 leaving a replica out of CLUSTER SLOTS until it has data.
func (n *node) countEmpty(ctx context.Context, primary string, replicas int) int {
	for _, span := range n.rdb.ClusterSlots(ctx).Val() {
		if len(span.Nodes) > 0 && span.Nodes[0].ID == primary {
			return max(replicas-len(span.Nodes[1:]), 0)
		}
	}
	return 0
}

// survey asks every primary what it sees of this one and of its replicas.
func (n *node) survey(ctx context.Context, members []member, replicas []string) (down int, vouched bool) {
	ctx, cancel := context.WithTimeout(ctx, surveyTimeout)
	defer cancel()
	r, me := n.router, self(members).id
	primaries := slices.DeleteFunc(members, func(m member) bool { return m.slot < 0 })
	answers := make(chan []member, len(primaries))
	for _, p := range primaries {
		if other := r.route(p.slot, ""); other.rdb != nil {
			r.spawn(func() { answers <- parseMembers(other.rdb.ClusterNodes(ctx).Val()) })
		}
	}

	majority := len(primaries)/2 + 1
	voted, lost, friends := map[string]bool{}, map[string]int{}, 0
	for range primaries {
		var seen []member
		select {
		case seen = <-answers:
		case <-ctx.Done():
		}
		voter := self(seen)
		if voter.slot < 0 || voted[voter.id] {
			continue
		}
		voted[voter.id] = true
		for _, m := range seen {
			if m.id == me && m.slot >= 0 && !m.lost && !m.pinged {
				friends++
			}
			// A replica that has been promoted is not down, whatever became of it.
			if m.lost && m.primary == me && slices.Contains(replicas, m.id) {
				if lost[m.id]++; lost[m.id] == majority {
					down++
				}
			}
		}
	}
	return down, friends >= majority
}
