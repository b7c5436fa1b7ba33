// Package primary decides what one primary may be trusted with. It does no I/O:
// the transport feeds a [State] with what it sees and the time, under its own lock.
//
// A State answers two questions.
//
// How many replicas must acknowledge a write? The number rises as soon as a
// replica is seen. It falls only on evidence that this server is still the
// primary, since otherwise the missing replica may be replacing it:
//
//	whole ── WAIT falls short ──▶ short ── Grace, and evidence ──▶ degraded
//	  ▲ ◀── a WAIT succeeds ────────┘                                 │
//	  └────────────── the replica acknowledges a write again ─────────┘
//
// May it grant? After any sign that it has lost keys, it is closed for
// [ClosedFor]. In that time the holders that it forgot find out, and stop. The
// signs are a young or different server, a promotion, and an eviction. A client
// that has never seen the server reaches the same verdict: INFO tells the age of
// a restart, and a key tells that of the others.
package primary

import (
	"time"

	"github.com/redbaton/redbaton/internal/mono"
)

const (
	// infoEvery is how stale INFO may be before it rides on a pipeline again.
	infoEvery = 100 * time.Millisecond
	// Without INFO, replicas are counted by a WAIT for one too many. That holds up
	// its pipeline, so it is rare.
	countEvery = 5 * time.Second
	nodesEvery = 10 * time.Second
)

// Config is what the client asks of its primaries, and what it knows of them.
type Config struct {
	Ack           bool
	MinReplicas   int // if negative, there is no floor, and Sentinel expects one replica
	EvictionCheck bool
	Cluster       bool
	Sentinel      bool
	// NeverClose lets tests show what happens without the protection.
	NeverClose bool
}

// A State is what one client knows of the server at one address.
type State struct {
	cfg     Config
	info    Info
	seen    mono.Time // when the request for info was sent; 0 before the first
	counted mono.Time // when WAIT last counted the replicas
	members mono.Time // when CLUSTER NODES was last asked
	suspect mono.Time
	used    bool

	replicas replicas
	closure  closure
}

// New returns the State of a server that has not been seen.
func New(cfg Config) *State {
	s := &State{cfg: cfg}
	s.replicas.reset(cfg)
	return s
}

// A Plan is what must ride at the end of a pipeline.
type Plan struct {
	Wait    bool
	Acks    int
	Timeout time.Duration // of the WAIT
	Count   bool          // a short WAIT for one replica more
	Info    bool
	Syncs   bool // INFO stats alone, which tells when a missing replica may be back
	Members bool // CLUSTER NODES
}

// Plan returns what a pipeline needs. A fresh connection may lead to another
// server, and confirm says whether any of its writes must be acknowledged.
func (s *State) Plan(now mono.Time, fresh, confirm bool) (p Plan) {
	every := infoEvery
	if s.seen != 0 && !s.info.Shown {
		every = countEvery
	}
	p.Info = fresh || now.Sub(s.seen) >= every || confirm && (s.crowded() || s.Returning(now))
	if !confirm || !s.cfg.Ack {
		return p
	}
	p.Acks, p.Timeout = s.Need(), s.replicas.timeout(now)
	p.Wait = p.Acks > 0 || s.counted == 0 // to learn of a server that refuses it
	p.Count = s.seen != 0 && !s.info.HasRole && !s.Clustered() && now.Sub(s.counted) >= countEvery
	p.Syncs = !p.Info && s.info.Shown && s.replicas.missing()
	p.Members = s.cfg.Cluster && now.Sub(s.members) >= s.replicas.membersEvery(s.info) || s.Returning(now)
	return p
}

// Observe takes in INFO, which was asked for at sent and is zero if hidden. It
// reports whether the address now leads to another server.
func (s *State) Observe(i Info, sent, now mono.Time) (replaced bool) {
	if sent < s.seen {
		return false
	}
	old, first := s.info, s.seen == 0
	s.info, s.seen = i, sent
	// Some servers have no id, but their age falls.
	replaced = old.ID != "" && i.ID != "" && old.ID != i.ID || old.HasAge && i.HasAge && i.ID == "" && i.Age < old.Age
	promoted := !first && i.Parent != "" && i.History != old.History
	if replaced || promoted {
		s.members, s.counted = 0, min(s.counted, 1)
		s.replicas.reset(s.cfg)
		if promoted && i.Parent == old.History {
			s.replicas.succeed()
		}
	}
	s.replicas.see(i, sent, now)
	if s.watchKeys(old, first, replaced, now) || first {
		s.suspect = sent
	}
	return replaced
}

// SeeSyncs takes in [Info.Syncs], read apart from the rest.
func (s *State) SeeSyncs(count int64, now mono.Time) { s.replicas.seeSyncs(count, now) }

// Returning reports whether a missing replica may just have come back, so that
// a write counts only with INFO and CLUSTER NODES behind it.
func (s *State) Returning(now mono.Time) bool { return s.cfg.Ack && s.replicas.returning(now) }

// ObserveFresh is Observe for a new connection. If that led to another server,
// its news is the latest, however long the dial took.
func (s *State) ObserveFresh(i Info, sent, now mono.Time) (replaced bool) {
	if i.ID != s.info.ID || i.History != s.info.History {
		sent = max(sent, s.seen)
	}
	return s.Observe(i, sent, now)
}

// Need returns how many replicas must acknowledge a write.
func (s *State) Need() int {
	if !s.cfg.Ack {
		return 0
	}
	return max(s.replicas.need(), s.cfg.MinReplicas)
}

// An Ack is the result of a WAIT.
type Ack struct {
	Asked, Got int
	Sent       mono.Time
	// Wrote is set if it covered a write. Otherwise success proves nothing.
	Wrote bool
	// Probe is set if it asked for more than are needed, and so had little time.
	Probe bool
	// Count is set if it was the count of a [Plan].
	Count bool
}

// Acknowledged takes in the result of a WAIT.
func (s *State) Acknowledged(a Ack, now mono.Time) {
	if a.Count {
		s.counted = now
	}
	s.counted = max(s.counted, 1)
	s.replicas.acknowledged(a, now)
}

// SeeMembers takes in CLUSTER NODES, which is empty if hidden. It reports
// whether the server is a primary, as far as that tells.
func (s *State) SeeMembers(ms Members, now mono.Time) bool {
	if me := ms.Self(); me.ID != "" && me.Primary != "-" {
		return false // it has no replicas now, but that excuses none
	}
	s.members = now
	s.replicas.seeMembers(ms, now)
	return true
}

// Surveyed takes in what the other primaries said after sent.
func (s *State) Surveyed(v Survey, sent, now mono.Time) { s.replicas.surveyed(v, sent, now) }

// Reached notes that a connection made after sent led to this server. Outside a
// cluster that is evidence, since the dialer asks the Sentinels or DNS.
func (s *State) Reached(sent, now mono.Time) { s.replicas.reached(sent, now) }

// Clustered reports whether the cluster speaks for the server's replicas.
func (s *State) Clustered() bool { return s.replicas.inCluster() }

// Unwatched notes that nobody watches any more.
func (s *State) Unwatched() { s.replicas.unwatched() }

// Watch reports whether the server needs watching between calls, and how many
// replicas a probe should wait for.
func (s *State) Watch() (watch bool, probe int) {
	switch r := &s.replicas; {
	case !s.cfg.Ack || s.cfg.MinReplicas == 0 && r.expected() == 0:
		return s.cfg.Sentinel, 0 // no WAIT would tell of a failover
	case r.short():
		return true, r.need()
	case r.degraded():
		return true, r.need() + 1
	}
	return false, 0
}

// Unproven reports whether writes must wait for evidence that this is the
// primary, because no replica would tell if it were not.
func (s *State) Unproven(now mono.Time) bool { return s.cfg.Ack && s.replicas.unproven(now) }

// Shown reports whether the server has answered INFO.
func (s *State) Shown() bool { return s.info.Shown }

// Suspect returns the time of the last sign that keys may be gone. A hold that
// Redis has not confirmed since then needs checking.
func (s *State) Suspect() mono.Time { return s.suspect }

// Doubt notes that a hold was found gone, so others may be.
func (s *State) Doubt(now mono.Time) { s.suspect = max(s.suspect, now) }

// Well reports whether the server is known to be open and to have its replicas.
func (s *State) Well(now mono.Time) bool {
	_, why := s.Closed(now)
	return why == "" && s.seen != 0 && (s.counted != 0 || !s.cfg.Ack) && !s.replicas.short() && !s.Unproven(now)
}

// Use notes that a write has counted.
func (s *State) Use() { s.used = true }

// Status is what an operator is shown.
type Status struct {
	Needed, Answering int
	Short             bool // a replica that is needed has stopped answering
	Closed            Reason
	// Used is set once the server has granted something. What comes before is no news.
	Used bool
}

// Status returns the state at now.
func (s *State) Status(now mono.Time) Status {
	_, why := s.Closed(now)
	return Status{Needed: s.Need(), Answering: s.replicas.answered(), Short: s.replicas.short(), Closed: why, Used: s.used}
}
