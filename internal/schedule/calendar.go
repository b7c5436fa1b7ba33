package schedule

import (
	"math"
	"time"

	"github.com/netresearch/go-cron"
)

// A calendar maps the wall-clock times of a cron expression to instants.
//
// Instants are Unix seconds. A wall time is an instant plus the zone's offset:
// a reading of the local clock, treated as if it were UTC.
type calendar struct {
	walls cron.Schedule // in UTC, so that it knows nothing of clock changes
	zone  *time.Location
	fixed bool // names times of day, rather than a rhythm
}

// maxShift exceeds the largest change that any zone has made to its clocks.
const maxShift = 48 * 60 * 60

// next returns the first tick after the given instant.
func (c *calendar) next(after int64) (tick int64, ok bool) {
	if c.fixed {
		return c.nextFixed(after)
	}
	return c.nextInterval(after)
}

// nextFixed fires each wall time once, when the clock first reaches or passes
// it: a repeated time at its first occurrence, a skipped one at the change.
func (c *calendar) nextFixed(after int64) (tick int64, ok bool) {
	reached := int64(math.MinInt64)
	for t := after - maxShift; t <= after; {
		offset, end := c.period(t)
		reached = max(reached, min(end-1, after)+offset)
		t = end
	}
	wall, ok := c.wallAfter(reached)
	if !ok {
		return 0, false
	}
	for t := max(after+1, wall-maxShift); ; {
		offset, end := c.period(t)
		if tick := max(t, wall-offset); tick < end {
			return tick, true
		}
		t = end
	}
}

// nextInterval fires whenever the clock shows a matching time, so the rhythm
// goes on through a repeated hour and across a skipped one.
func (c *calendar) nextInterval(after int64) (tick int64, ok bool) {
	var searched, wall int64 // wall is the first match after searched, if ok
	for t := after + 1; t-after <= int64(horizon/time.Second); {
		offset, end := c.period(t)
		if from := t - 1 + offset; !ok || from < searched || from >= wall {
			searched = from
			wall, ok = c.wallAfter(from)
		}
		if ok && wall-offset < end {
			return wall - offset, true
		}
		// With no match ahead, only a clock that is soon put back can bring one.
		if !ok && end-maxShift > after {
			break
		}
		t = end
	}
	return 0, false
}

func (c *calendar) wallAfter(wall int64) (next int64, ok bool) {
	t := c.walls.Next(time.Unix(wall, 0).UTC())
	return t.Unix(), !t.IsZero()
}

// period returns the zone's offset at t, and a later instant up to which it holds.
func (c *calendar) period(t int64) (offset, end int64) {
	local := time.Unix(t, 0).In(c.zone)
	_, seconds := local.Zone()
	switch _, bound := local.ZoneBounds(); {
	case bound.IsZero():
		end = math.MaxInt64
	case bound.Unix() <= t:
		// Past a zone's stored changes, ZoneBounds ends leap years a day early.
		end = t + 60*60
	default:
		end = bound.Unix()
	}
	return int64(seconds), end
}
