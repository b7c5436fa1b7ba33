package schedule

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/netresearch/go-cron"
)

func mustLoad(t testing.TB, name string) *time.Location {
	t.Helper()
	zone, err := time.LoadLocation(name)
	if err != nil {
		t.Fatal(err)
	}
	return zone
}

// changes are days on which the clocks change within the next 48 hours.
var changes = []struct{ zone, day string }{
	{"America/New_York", "2027-03-13"},
	{"America/New_York", "2027-11-06"},
	{"America/Sao_Paulo", "2018-11-03"},   // skips midnight
	{"America/Sao_Paulo", "2019-02-16"},   // goes back across midnight
	{"Australia/Lord_Howe", "2027-04-03"}, // by half an hour
	{"Australia/Lord_Howe", "2027-10-02"},
	{"Pacific/Chatham", "2027-04-03"}, // at 03:45
	{"Pacific/Apia", "2011-12-29"},    // skips a day
	{"Pacific/Kwajalein", "1969-09-29"},
	{"Europe/Berlin", "2040-12-30"}, // no change, but ZoneBounds stumbles
}

func midnightUTC(t testing.TB, day string) time.Time {
	t.Helper()
	at, err := time.Parse(time.DateOnly, day)
	if err != nil {
		t.Fatal(err)
	}
	return at
}

func TestFixedTimeRunsOnceWhenClocksChange(t *testing.T) {
	for _, tt := range []struct{ zone, from, spec, want string }{
		{"America/New_York", "2027-03-13", "30 2 * * *", "13 02:30 -05, 14 03:00 -04, 15 02:30 -04"},
		{"America/New_York", "2027-03-13", "30 1 * * *", "13 01:30 -05, 14 01:30 -05, 15 01:30 -04"},
		{"America/New_York", "2027-11-06", "30 2 * * *", "06 02:30 -04, 07 02:30 -05, 08 02:30 -05"},
		{"America/New_York", "2027-11-06", "30 1 * * *", "06 01:30 -04, 07 01:30 -04, 08 01:30 -05"},
		{"America/Sao_Paulo", "2018-11-03", "@daily", "03 00:00 -03, 04 01:00 -02, 05 00:00 -02"},
		{"America/Sao_Paulo", "2018-11-03", "30 0 * * *", "03 00:30 -03, 04 01:00 -02, 05 00:30 -02"},
	} {
		s := mustParse(t, tt.spec, mustLoad(t, tt.zone))
		if got := ticks(s, midnightUTC(t, tt.from), 3, "02 15:04 -07"); got != tt.want {
			t.Errorf("%s: got %s, want %s", s, got, tt.want)
		}
	}
}

func TestIntervalsKeepTheirSpacingWhenClocksChange(t *testing.T) {
	for _, c := range changes {
		for spec, gap := range map[string]time.Duration{
			"0 0/1 * * * ?": time.Minute,
			"*/15 * * * *":  15 * time.Minute,
			"0,30 * * * *":  30 * time.Minute,
			"@hourly":       time.Hour,
			"@every 7h":     7 * time.Hour,
		} {
			if spec == "@hourly" && c.zone == "Australia/Lord_Howe" {
				continue // the top of the hour itself moves by 30 minutes
			}
			s, from := mustParse(t, spec, mustLoad(t, c.zone)), midnightUTC(t, c.day)
			for at := s.Next(from); at.Sub(from) < 72*time.Hour; at = at.Add(gap) {
				if got := s.Next(at).Sub(at); got != gap {
					t.Fatalf("%s: %v after %v, want %v", s, got, at, gap)
				}
			}
		}
	}
}

// A model finds ticks by watching the local clock, minute by minute.
type model struct {
	spec                 string
	minutes, hours, days []int // days of the week
	fixed                bool
}

func randomModel(r *rand.Rand) model {
	// field returns the text and values of a field that runs from 0 to n-1.
	field := func(n int, likely ...int) (text string, values []int) {
		if step := []int{1, 2, n / 4, 0, 0, 0}[r.IntN(6)]; step > 0 {
			for v := 0; v < n; v += step {
				values = append(values, v)
			}
			return "*/" + strconv.Itoa(step), values
		}
		values = []int{likely[r.IntN(len(likely))], r.IntN(n)}[:1+r.IntN(2)]
		return strings.ReplaceAll(strings.Trim(fmt.Sprint(values), "[]"), " ", ","), values
	}
	minuteText, minutes := field(60, 0, 15, 30, 45, 59)
	hourText, hours := field(24, 23, 0, 1, 2, 3)
	dayText, days := field(7, 0, 6)
	fixed := len(hours) < 24 && minuteText[0] != '*'
	return model{minuteText + " " + hourText + " * * " + dayText, minutes, hours, days, fixed}
}

func (m model) ticks(zone *time.Location, from, to time.Time) (ticks []time.Time) {
	wallAt := func(at time.Time) time.Time {
		_, offset := at.In(zone).Zone()
		return at.UTC().Add(time.Duration(offset) * time.Second)
	}
	matches := func(wall time.Time) bool {
		return slices.Contains(m.minutes, wall.Minute()) && slices.Contains(m.hours, wall.Hour()) &&
			slices.Contains(m.days, int(wall.Weekday()))
	}
	reached := wallAt(from)
	for at := from.Add(time.Minute); at.Before(to); at = at.Add(time.Minute) {
		fires := !m.fixed && matches(wallAt(at))
		for m.fixed && reached.Before(wallAt(at)) {
			reached = reached.Add(time.Minute)
			fires = fires || matches(reached)
		}
		if fires {
			ticks = append(ticks, at)
		}
	}
	return ticks
}

func TestEveryStartingTimeGivesTheModelsTicks(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	const day = 24 * time.Hour
	for _, c := range changes {
		zone, from := mustLoad(t, c.zone), midnightUTC(t, c.day)
		for range 25 {
			m := randomModel(r)
			s, want := mustParse(t, m.spec, zone), m.ticks(zone, from.Add(-9*day), from.Add(17*day))
			// Starts 20 minutes apart fall inside every repeated period.
			for step := from; step.Sub(from) < 3*day; step = step.Add(20 * time.Minute) {
				at := step.Add(time.Duration(r.Int64N(2)*r.Int64N(int64(20*time.Minute)) - r.Int64N(2)))
				i, onTick := slices.BinarySearchFunc(want, at, time.Time.Compare)
				if onTick {
					i++
				}
				if got := s.Next(at); !got.Equal(want[i]) {
					t.Fatalf("%s: Next(%v) = %v, want %v", s, at.In(zone), got, want[i].In(zone))
				}
				if got := s.Prev(at); i > 0 && !got.Equal(want[i-1]) {
					t.Fatalf("%s: Prev(%v) = %v, want %v", s, at.In(zone), got, want[i-1].In(zone))
				}
			}
		}
	}
}

func TestLastMatchesRepeatWhenClocksGoBack(t *testing.T) {
	s := mustParse(t, "0 */30 1 ? 11 SUN#1 2150", mustLoad(t, "America/New_York"))
	if got, want := ticks(s, start, 5, "15:04 -07"), "01:00 -04, 01:30 -04, 01:00 -05, 01:30 -05, 00:00 +00"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestEveryIsAlignedToTheEpoch(t *testing.T) {
	r := rand.New(rand.NewPCG(3, 4))
	for range 2000 {
		d := time.Duration(1+r.Int64N(1<<r.IntN(32))) * time.Millisecond
		s, at := mustParse(t, "@every "+d.String(), nil), time.Unix(0, r.Int64N(1<<62)-1<<61)
		prev, next := s.Prev(at), s.Next(at)
		if prev.UnixNano()%int64(d) != 0 || prev.After(at) || !next.After(at) || next.Sub(prev) != d || !s.Prev(next).Equal(next) {
			t.Fatalf("%s at %v: Prev %v, Next %v", s, at, prev, next)
		}
	}
}

type countingWalls struct {
	cron.Schedule
	calls int
}

func (c *countingWalls) Next(after time.Time) time.Time {
	c.calls++
	return c.Schedule.Next(after)
}

func TestPrevTakesLogarithmicTime(t *testing.T) {
	s := mustParse(t, "* * * * * ? 1990,2199", nil)
	walls := &countingWalls{Schedule: s.calendar.walls}
	s.calendar.walls = walls
	if got := s.Prev(start).Format(time.DateTime); got != "1990-12-31 23:59:59" || walls.calls > 70 {
		t.Errorf("got %s in %d searches", got, walls.calls)
	}
	if got := s.Prev(midnightUTC(t, "1989-12-31")); !got.IsZero() {
		t.Errorf("got %v before the first tick", got)
	}
}

func BenchmarkSchedule(b *testing.B) {
	for name, spec := range map[string]string{"minutely": "* * * * *", "daily": "30 2 * * *", "rarest": "0 * * 29 2 MON"} {
		s := mustParse(b, spec, mustLoad(b, "America/New_York"))
		for op, find := range map[string]func(time.Time) time.Time{"Next": s.Next, "Prev": s.Prev} {
			b.Run(op+"/"+name, func(b *testing.B) {
				for b.Loop() {
					find(start)
				}
			})
		}
	}
}
