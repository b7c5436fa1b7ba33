package primary

import (
	"math"
	"time"

	"github.com/redbaton/redbaton/internal/mono"
)

const (
	// Grace is how long a replica may fail to acknowledge before it is given up.
	// Sentinel names a new primary well within it.
	Grace = 3500 * time.Millisecond
	// Evidence that the server is the primary lasts this long. That is less than
	// ClosedFor, so a replaced primary stops granting before its successor starts.
	evidenceLasts = 1500 * time.Millisecond
	// Outside a cluster, a replica that has been gone this long is expected no more.
	forgetAfter = time.Minute

	// A replica that is needed again this soon after a survey excused it gets no new grace period.
	briefExcuse = time.Second
	// The cluster hears of a replica's return within this time of the start of its sync.
	heardWithin = time.Second

	// MaxTimeout is that of WAIT while a replica is slow, and minTimeout otherwise.
	MaxTimeout, minTimeout = 2 * time.Second, 1500 * time.Millisecond

	noCap = math.MaxInt
)

// replicas is the rule for how many must acknowledge a write.
type replicas struct {
	known     int // the most seen lately
	least     int // expected even if never seen
	answering int
	cap       int // those that answered when the others were given up

	shortSince mono.Time // since when WAIT has fallen short, or 0
	capped     mono.Time
	evidence   mono.Time // when the server last proved to be the primary
	slow       bool
	unseen     bool // short only of a replica that this client has never seen

	// What the cluster says.
	clustered bool
	listed    int
	expecting bool
	survey    Survey
	excused   struct{ at, shortSince mono.Time } // when a survey last ended a shortfall

	// What INFO says.
	live, syncing int
	syncs         int64     // -1 before the first reading
	synced        mono.Time // when that count changed, or 0
}

// reset is for a server that is new to the client.
func (r *replicas) reset(cfg Config) {
	*r = replicas{known: r.known, cap: noCap, syncs: -1}
	if cfg.Sentinel && cfg.MinReplicas < 0 {
		// For some seconds after a forced failover there are two primaries, and
		// the old one has no replica.
		r.least = 1
	}
}

// succeed is for a replica that has replaced the primary which the client knew.
// It is certainly the newer, so it need not wait for a replica of its own.
func (r *replicas) succeed() {
	if r.known = 0; r.least > 0 {
		r.cap = 0
	}
}

func (r *replicas) expected() int {
	if r.clustered {
		// A replica in its first sync cannot be promoted.
		return max(r.listed-r.survey.Down-min(r.syncing, r.survey.Empty), 0)
	}
	return max(r.known, r.least)
}

func (r *replicas) need() int { return min(r.expected(), r.cap) }

func (r *replicas) see(i Info, sent, now mono.Time) {
	r.known, r.live, r.syncing = max(r.known, i.Online), i.Online-i.Silent, i.Syncing
	r.seeSyncs(i.Syncs, now)
	// One that is frozen stays online for a minute, long after the cluster has lost it.
	if r.clustered && r.live > r.expected() {
		r.listed, r.survey.Down = max(r.listed, r.live), 0
	}
	if r.cap != noCap && i.HasRole && now.Sub(r.capped) > forgetAfter {
		r.known = i.Online
	}
	if i.Silent > 0 && r.live < r.need() && r.shortSince == 0 {
		// Its grace period began before this client came.
		r.shortSince, r.answering = now.Add(-Grace), r.live
	}
	if i.HasRole && i.Online+i.Syncing == 0 && r.known == 0 && r.need() > 0 && r.shortSince == 0 && !r.clustered {
		r.shortSince, r.answering, r.unseen = sent, 0, true
	}
	r.review(now)
}

// seeSyncs looks for the only trace that a replica leaves if it comes and goes
// between two readings. Asking the cluster with every write would cost too much.
func (r *replicas) seeSyncs(count int64, now mono.Time) {
	if r.syncs >= 0 && r.syncs != count {
		r.synced, r.survey.Down = now, 0
	}
	r.syncs = count
}

func (r *replicas) review(now mono.Time) {
	// A survey does not count here: a frozen replica looks lost whenever its links are redialled.
	if r.clustered && r.cap >= r.listed || !r.clustered && r.cap >= r.expected() {
		r.cap = noCap
	}
	if r.shortSince != 0 && r.answering < r.need() && now.Sub(r.shortSince) >= Grace && now.Sub(r.evidence) < evidenceLasts/2 {
		r.cap, r.capped = r.answering, now
	}
	if r.answering >= r.need() {
		r.shortSince, r.unseen = 0, false
	}
}

func (r *replicas) timeout(now mono.Time) time.Duration {
	d := minTimeout
	if r.slow {
		d = MaxTimeout
	}
	if r.shortSince != 0 {
		// Let it end soon after the replica is given up.
		d = min(d, max(r.shortSince.Add(Grace).Sub(now), 0)+d/8)
	}
	return d
}

func (r *replicas) acknowledged(a Ack, now mono.Time) {
	r.known = max(r.known, a.Got)
	if a.Wrote && a.Got > r.cap {
		r.cap = a.Got
	}
	switch {
	case a.Got < a.Asked && a.Got < r.need() && !a.Probe:
		if r.shortSince == 0 && a.Sent.Sub(r.excused.at) < briefExcuse {
			r.shortSince = r.excused.shortSince
		}
		if r.shortSince == 0 || a.Got < r.answering {
			r.shortSince = a.Sent
		}
		r.answering, r.slow = a.Got, true
	case a.Wrote && a.Got >= r.need() && (a.Asked > 0 || r.expected() == 0):
		r.answering = a.Got
		r.slow = r.slow && !a.Probe && now.Sub(a.Sent) > minTimeout/2
	}
	r.review(now)
}

func (r *replicas) seeMembers(ms Members, now mono.Time) {
	ids, expecting := ms.replicas()
	if len(ids) != r.listed {
		r.survey = Survey{}
	}
	r.clustered, r.listed, r.expecting = ms.Self().ID != "", len(ids), expecting
	if r.returning(now) {
		r.listed = max(r.listed, r.live) // it can be online before its flag is cleared
	}
	r.review(now)
}

// membersEvery is the more eager the more is amiss.
func (r *replicas) membersEvery(i Info) time.Duration {
	switch {
	case !r.clustered:
		return nodesEvery
	case r.expecting || r.survey != (Survey{}):
		return infoEvery
	case i.HasRole && i.Online != r.listed:
		return time.Second
	}
	return nodesEvery
}

// missing reports whether a replica that the cluster has lost could come back.
func (r *replicas) missing() bool { return r.expecting || r.survey.Down > 0 }

func (r *replicas) returning(now mono.Time) bool {
	return r.missing() && r.synced != 0 && now.Sub(r.synced) < heardWithin
}

func (r *replicas) surveyed(v Survey, sent, now mono.Time) {
	if v.InTouch {
		r.evidence = sent
	}
	r.survey = Survey{Down: v.Down, Empty: v.Empty}
	if r.short() && r.answering >= r.need() {
		r.excused.at, r.excused.shortSince = now, r.shortSince
	}
	r.review(now)
}

func (r *replicas) reached(sent, now mono.Time) {
	if !r.clustered {
		r.evidence = sent
		r.review(now)
	}
}

func (r *replicas) inCluster() bool { return r.clustered }

// unwatched lets the grace period start again, since the replica may come back
// while nobody watches. One that the cluster has lost stays given up until INFO
// shows it, or each pause would cost the next call.
func (r *replicas) unwatched() { r.shortSince, r.unseen, r.survey.Empty = 0, false, 0 }

func (r *replicas) short() bool { return r.shortSince != 0 }

func (r *replicas) answered() int { return r.answering }

// degraded reports whether some replica is not waited for.
func (r *replicas) degraded() bool { return r.cap != noCap || r.clustered && r.expected() < r.listed }

func (r *replicas) unproven(now mono.Time) bool {
	return r.unseen || r.cap != noCap && !r.clustered && now.Sub(r.evidence) >= evidenceLasts
}
