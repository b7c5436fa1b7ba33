package lua

import "time"

var (
	jobRead  = load("job_read.lua")
	jobStart = load("job_start.lua")
	jobEnd   = load("job_end.lua")
	once     = load("once.lua")
)

// unixMilli and fromMilli map the zero time to 0 and back.
func unixMilli(t time.Time) int64 {
	if t.IsZero() {
		return 0
	}
	return t.UnixMilli()
}

func fromMilli(ms int64) time.Time {
	if ms <= 0 {
		return time.Time{}
	}
	return time.UnixMilli(ms).UTC()
}

// A JobRecord is a job's latest run. It is zero, but for Now, if there has been none.
type JobRecord struct {
	Now   time.Time // on the server
	Taken bool      // the tick asked about, by another claim

	Tick, Started, Next, Crashed     time.Time
	Took                             time.Duration
	Outcome, Holder, Error, Schedule string
}

// ReadJob reads the record at key. The zero tick is always taken.
func ReadJob(key string, tick time.Time, claim string) Command {
	return jobRead().command(key, nil, unixMilli(tick), claim)
}

// JobRecord reads the reply to [ReadJob].
func (r Reply) JobRecord() JobRecord {
	return JobRecord{
		Now: fromMilli(r.at(0).Int()), Taken: r.at(1).Int() == 1,
		Tick: fromMilli(r.at(2).number()), Outcome: r.at(3).text(), Holder: r.at(4).text(),
		Started: fromMilli(r.at(5).number()), Took: time.Duration(r.at(6).number()) * time.Microsecond,
		Error: r.at(7).text(), Next: fromMilli(r.at(8).number()), Schedule: r.at(9).text(),
		Crashed: fromMilli(r.at(10).number()),
	}
}

// A JobStart asks to start a tick.
type JobStart struct {
	Tick, Next    time.Time
	Claim, Holder string
	Previous      string    // the holder on record before the lock was taken
	NotAfter      time.Time // on the server's clock
	Attempts      int       // allowed for one tick
	Schedule      string
}

// StartJob marks a tick as started.
func StartJob(key string, s *JobStart) Command {
	return jobStart().command(key, func(r Reply) bool { return positive(r.at(0)) },
		unixMilli(s.Tick), s.Claim, s.Holder, unixMilli(s.NotAfter), s.Attempts, unixMilli(s.Next), s.Schedule, s.Previous)
}

// JobStarted reads the reply to [StartJob]: the tick to run and the one found
// crashed, either of which may be zero, and whether the call came too late.
func (r Reply) JobStarted() (run, crashed time.Time, late bool) {
	return fromMilli(r.at(0).Int()), fromMilli(r.at(1).Int()), r.at(0).Int() < 0
}

// EndJob records the outcome of the run that claim started.
func EndJob(key, claim, outcome string, took time.Duration, failure string, next time.Time) Command {
	return jobEnd().command(key, positive, claim, outcome, took.Microseconds(), failure, unixMilli(next))
}

// ReadOnce asks whether success is on record at key. The reply is 1 or 0.
func ReadOnce(key string) Command {
	return once().command(key, func(r Reply) bool { return !positive(r) })
}

// RecordOnce puts success on record for the window.
func RecordOnce(key string, window time.Duration) Command {
	return once().command(key, positive, millis(window))
}
