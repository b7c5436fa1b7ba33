package primary

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redbaton/redbaton/internal/slot"
)

// Sections are the parts of INFO that [ParseInfo] reads.
var Sections = [...]string{"server", "replication", "memory", "stats", "persistence"}

// Info is what a server says of itself. What it does not say is zero.
type Info struct {
	Shown    bool   // false if the server hides INFO
	ID       string // changes when it restarts, and differs from server to server
	HasAge   bool
	Age      time.Duration // in whole seconds, off by up to one either way
	Reloaded bool          // it read keys from disk when it started

	HasRole bool // so Online can be believed
	Replica bool
	History string // the replication id
	Parent  string // that of the primary which it replaced
	Online  int    // replicas; includes frozen ones and those that are loading
	Syncing int
	Silent  int   // online replicas that have not reported for longer than the grace period
	Syncs   int64 // begun since the server started, full or partial

	Policy    string // of eviction
	Used, Max int64  // bytes of memory
	Evicted   int64
}

// ParseInfo reads the replies to INFO.
func ParseInfo(text string) (i Info) {
	var connected, uncounted int64
	for line := range strings.Lines(text) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), ":")
		switch name {
		case "run_id":
			i.ID = value
		case "uptime_in_seconds":
			i.HasAge, i.Age = true, time.Duration(min(number(value), 1<<30))*time.Second
		case "rdb_last_load_keys_loaded":
			i.Reloaded = number(value) > 0
		case "role":
			i.HasRole, i.Replica = true, value == "slave" || value == "replica"
		case "master_replid":
			i.History = value
		case "master_replid2":
			if strings.Trim(value, "0") != "" {
				i.Parent = value
			}
		case "connected_slaves":
			connected = min(number(value), 1000)
		case "sync_full", "sync_partial_ok":
			i.Syncs += number(value)
		case "maxmemory_policy":
			i.Policy = value
		case "used_memory":
			i.Used = number(value)
		case "mem_not_counted_for_evict":
			uncounted = number(value)
		case "maxmemory":
			i.Max = number(value)
		case "evicted_keys":
			i.Evicted = number(value)
		default:
			if rest, ok := strings.CutPrefix(name, "slave"); ok && strings.Trim(rest, "0123456789") == "" {
				i.count(value)
			}
		}
	}
	i.Used -= uncounted
	i.Online = max(i.Online, int(connected)-i.Syncing) // some servers hide the lines
	return i
}

// count reads the line of one replica.
func (i *Info) count(line string) {
	state, offset := field(line, "state"), field(line, "offset")
	if !slices.Contains([]string{"", "online", "stable_sync"}, state) {
		i.Syncing++
		return
	}
	i.Online++
	// Only in Redis's own shape is the lag in seconds.
	if state != "" && offset != "" && number(field(line, "lag")) > int64(Grace/time.Second)+1 {
		i.Silent++
	}
}

func field(line, name string) string {
	for pair := range strings.SplitSeq(line, ",") {
		if value, ok := strings.CutPrefix(pair, name+"="); ok {
			return value
		}
	}
	return ""
}

func number(text string) int64 {
	n, _ := strconv.ParseInt(text, 10, 64)
	return max(n, 0)
}

// event identifies the latest undated event that may have lost keys, or is empty.
func (i *Info) event(evictions bool) string {
	var parts []string
	if i.Parent != "" {
		parts = append(parts, i.History)
	}
	if i.Reloaded {
		parts = append(parts, "loaded")
	}
	if evictions && i.Evicted > 0 {
		parts = append(parts, strconv.FormatInt(i.Evicted, 10))
	}
	if parts == nil {
		return ""
	}
	return cmp.Or(i.ID, "-") + " " + strings.Join(parts, " ")
}

// A Member is one line of CLUSTER NODES.
type Member struct {
	ID, Primary  string
	Self, Failed bool
	Lost         bool // disconnected, or suspected of failing
	Pinged       bool // a ping is waiting for its answer
	Slot         int  // the first that it serves, or -1
}

// Members is one node's picture of the cluster.
type Members []Member

// ParseMembers reads the reply to CLUSTER NODES.
func ParseMembers(text string) (members Members) {
	for line := range strings.Lines(text) {
		f := strings.Fields(line)
		if len(f) < 8 {
			continue
		}
		flags := strings.Split(f[2], ",")
		m := Member{ID: f[0], Primary: f[3], Pinged: f[4] != "0", Slot: -1}
		m.Self, m.Failed = slices.Contains(flags, "myself"), slices.Contains(flags, "fail")
		m.Lost = m.Failed || slices.Contains(flags, "fail?") || f[7] != "connected"
		if len(f) > 8 {
			first, _, _ := strings.Cut(f[8], "-")
			if s, err := strconv.ParseUint(first, 10, 16); err == nil && s < slot.Count {
				m.Slot = int(s)
			}
		}
		members = append(members, m)
	}
	return members
}

// Self returns the node that was asked.
func (ms Members) Self() Member {
	if i := slices.IndexFunc(ms, func(m Member) bool { return m.Self }); i >= 0 {
		return ms[i]
	}
	return Member{Slot: -1}
}

// Primaries returns the nodes that serve slots.
func (ms Members) Primaries() Members {
	return slices.DeleteFunc(slices.Clone(ms), func(m Member) bool { return m.Slot < 0 })
}

// Replicas counts those of the node that was asked, less the ones flagged as failed.
func (ms Members) Replicas() int {
	ids, _ := ms.replicas()
	return len(ids)
}

// replicas returns those of the node that was asked, less the ones flagged as
// failed. It also reports whether another may be about to join or return.
func (ms Members) replicas() (ids []string, expecting bool) {
	me := ms.Self().ID
	for _, m := range ms {
		switch {
		case m.Primary == me && !m.Failed:
			ids = append(ids, m.ID)
		case m.Primary == me, !m.Self && m.Primary == "-" && m.Slot < 0:
			expecting = true // the second may be the primary that this one replaced
		}
	}
	return ids, expecting
}

// A Survey is what the cluster's primaries say of one of them and its replicas.
type Survey struct {
	Down    int  // replicas that most primaries have lost
	Empty   int  // replicas that have never had data
	InTouch bool // most primaries are in touch with this one
}

// Poll sums up what each primary in pictures says of the node that drew ms.
func (ms Members) Poll(pictures []Members) (s Survey) {
	me, majority := ms.Self().ID, len(ms.Primaries())/2+1
	replicas, _ := ms.replicas()
	voted, lost, friends := map[string]bool{}, map[string]int{}, 0
	for _, picture := range pictures {
		voter := picture.Self()
		if voter.Slot < 0 || voted[voter.ID] {
			continue
		}
		voted[voter.ID] = true
		for _, m := range picture {
			if m.ID == me && m.Slot >= 0 && !m.Lost && !m.Pinged {
				friends++
			}
			// A replica that has been promoted is not down, whatever became of it.
			if m.Lost && m.Primary == me && slices.Contains(replicas, m.ID) {
				if lost[m.ID]++; lost[m.ID] == majority {
					s.Down++
				}
			}
		}
	}
	s.InTouch = friends >= majority
	return s
}
