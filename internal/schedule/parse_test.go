package schedule

import (
	"strings"
	"testing"
	"time"
	_ "time/tzdata"
)

func mustParse(t testing.TB, spec string, zone *time.Location) *Schedule {
	t.Helper()
	s, err := Parse(spec, zone)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

// ticks formats the first n ticks after from.
func ticks(s *Schedule, from time.Time, n int, layout string) string {
	out := make([]string, n)
	for i := range out {
		from = s.Next(from)
		out[i] = from.Format(layout)
	}
	return strings.Join(out, ", ")
}

// start is noon on a Friday.
var start = time.Date(2027, 1, 1, 12, 0, 0, 0, time.UTC)

const (
	clock = "15:04:05.999"
	date  = "Jan 2"
)

var accepted = []struct{ spec, layout, want string }{
	{"*/20 * * * *", clock, "12:20:00, 12:40:00, 13:00:00"},
	{"*/60 * * * *", clock, "13:00:00, 14:00:00"},
	{"0 22-1 * * *", clock, "22:00:00, 23:00:00, 00:00:00, 01:00:00, 22:00:00"},
	{"0 0/1 * * * ?", clock, "12:01:00, 12:02:00"},
	{"15/30 * * * * ? *", clock, "12:00:15, 12:00:45"},

	// Unix: either day field matches, unless one starts with a star.
	{"0 0 13 * FRI", date, "Jan 8, Jan 13, Jan 15"},
	{"0 0 */2 * FRI", date, "Jan 15, Jan 29, Feb 5"},
	{"0 0 1-31/2 * FRI", date, "Jan 3, Jan 5, Jan 7, Jan 8"},
	{"0 0 1,* * FRI", date, "Jan 2, Jan 3"},
	{"0 0 30 2 MON", date, "Feb 1, Feb 8"},
	{"0 0 * * */2", date, "Jan 2, Jan 3, Jan 5"},
	// Spring: both match, and the week starts on Monday.
	{"0 0 0 13 * FRI", date, "Aug 13, Oct 13"},
	{"0 0 0 * * */2", date, "Jan 3, Jan 4, Jan 6, Jan 8, Jan 10"},
	{"0 0 0 * * ?/2", date, "Jan 3, Jan 4, Jan 6"},

	{"0 0 * * 0", date, "Jan 3, Jan 10"},
	{"0 0 * * 7", date, "Jan 3, Jan 10"},
	{"0 0 * * sat-Sun", date, "Jan 2, Jan 3, Jan 9"},
	{"0 0 * july,March Wednesday", date, "Mar 3, Mar 10"},
	{"0 0 0 L * ?", date, "Jan 31, Feb 28"},
	{"0 0 0 l-3 * ?", date, "Jan 28, Feb 25"},
	{"0 0 0 LW * ?", date, "Jan 29, Feb 26"},
	{"0 0 0 16w * ?", date, "Jan 15, Feb 16"},
	{"0 0 0 1W 5 ?", date, "May 3"},
	{"0 0 0 ? * 5#3", date, "Jan 15, Feb 19"},
	{"0 0 0 ? * 5L", date, "Jan 29, Feb 26"},
	{"0 0 0 ? * fril,7L", date, "Jan 29, Jan 31"},
	{"0 0 0 29 2 MON", "2006", "2044, 2072, 2112"},
	{"0 0 0 1 1 ? 2150,2199", "2006", "2150, 2199, 0001"},
	{"0 0 0 1 1 ? 2028/2", "2006", "2028, 2030, 2032"},
	{"0 0 0 1 1 ? 2028-2030/2,2193/3", "2006", "2028, 2030, 2193, 2196, 2199, 0001"},

	{"@Daily", time.DateTime, "2027-01-02 00:00:00"},
	{"@HOURLY", clock, "13:00:00"},
	{"@weekly", date, "Jan 3"},
	{"@monthly", date, "Feb 1"},
	{"@annually", time.DateOnly, "2028-01-01"},
	{"@every 10ms", clock, "12:00:00.01, 12:00:00.02"},
	{"@EVERY 7 m", clock, "12:03:00, 12:10:00"},
	{"@every 1h 30m", clock, "13:30:00, 15:00:00"},
	{"@every 168h", "Mon 15:04", "Thu 00:00"}, // the epoch was a Thursday

	{"\ufeff \"0\t9\u00a0*  * *\"\r\n", clock, "09:00:00"},
	{"“0 9 * * MON–TUE”", date, "Jan 4, Jan 5, Jan 11"},
	{"10, 20 ,30 * * * *", clock, "12:10:00, 12:20:00, 12:30:00"},
	{"CRON_TZ=Asia/Kolkata 0 9 * * *", time.RFC3339, "2027-01-02T09:00:00+05:30"},
	{"tz = 'Asia/Tokyo'\n@daily", time.RFC3339, "2027-01-02T00:00:00+09:00"},
}

func TestSchedulesAreReadAsMeant(t *testing.T) {
	for _, tt := range accepted {
		s, err := Parse(tt.spec, nil)
		if err != nil {
			t.Error(err)
		} else if got := ticks(s, start, strings.Count(tt.want, ",")+1, tt.layout); got != tt.want {
			t.Errorf("%q: got %s, want %s", tt.spec, got, tt.want)
		}
	}
}

var refused = []struct{ spec, cause string }{
	{" \t", "empty"},
	{"TZ=UTC", "empty"},
	{"* * * *", "found 4 fields"},
	{"* * * * * * * *", "found 8 fields"},
	{"60 * * * *", `minute "60"`},
	{"0 24 * * *", `hour "24"`},
	{"0 0 0 * *", `day of month "0"`},
	{"0 0 * 13 *", `month "13"`},
	{"0 0 * * 8", `day of week "8"`},
	{"0 0 * * FRX", "not a number or a name"},
	{"0 0 * * 5#6", "1-5"},
	{"0 0 * * L", "FRIL"},
	{"0 0 * * * /bin/true", "day of week"},
	{"0 0 0 * * ? 27", "years from"},
	{"0 12 * * ? *", `month "?": "?" is only for`},
	{"0/15 * * * ? *", "AWS"},
	{"0 18 ? * MON-FRI *", "AWS"},
	{"0 8 L * ? 2030", "AWS"},
	{"?/5 * * * *", `"?" is only for`},
	{"0 0 0 * * * ?", `"?" is only for`},
	{"*/0 * * * *", "step"},
	{"*/90 * * * *", "@every"},
	{"*-5 * * * *", "minute"},
	{"1,,2 * * * *", "minute"},
	{"H * * * *", "minute"},
	{"0, * * * * *", "comma"},
	{"0 0 30 2 *", "never fires"},
	{"0 0 0 1 * MON#2", "never fires"},
	{"0 0 0 1 1 ? 2020", "never fires"},
	{"TZ=America/New_York 0 * 2 ? 3 SUN#2", "never fires"}, // always the skipped hour
	{"@reboot", "unknown descriptor"},
	{"@every", "duration"},
	{"@every 1d", "duration"},
	{"@every 1 5m", "duration"},
	{"@every 0s", "at least 1ms"},
	{"@every -1s", "at least 1ms"},
	{"@every 999us", "at least 1ms"},
	{"@every 1.5ms", "whole number"},
	{"TZ=Mars/Olympus @daily", "time/tzdata"},
	{"TZ=europe/pariss @daily", "case-sensitive"}, // misspelt, since macOS's files ignore case
	{"TZ=Local @daily", "needs a name"},
	{strings.Repeat("*", MaxLength+1), "longer than"},
}

func TestBadSchedulesNameTheCause(t *testing.T) {
	for _, tt := range refused {
		if s, err := Parse(tt.spec, nil); s != nil || err == nil || !strings.Contains(err.Error(), tt.cause) {
			t.Errorf("%.40q: got %v, want an error with %q", tt.spec, err, tt.cause)
		}
	}
}

func TestZoneInSpecWins(t *testing.T) {
	tokyo := mustLoad(t, "Asia/Tokyo")
	for spec, want := range map[string]string{
		"0  9 * * mon":             "CRON_TZ=Asia/Tokyo 0 9 * * MON",
		"TZ=utc 0 9 * * *":         "0 9 * * *",
		"TZ=Europe/Paris @Daily":   "CRON_TZ=Europe/Paris @daily",
		"TZ=Europe/Paris @every1m": "@every 1m0s",
	} {
		if got := mustParse(t, spec, tokyo).String(); got != want {
			t.Errorf("%q: got %q, want %q", spec, got, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, tt := range accepted {
		f.Add(tt.spec, int32(0))
	}
	for _, tt := range refused {
		f.Add(tt.spec, int32(1e9))
	}
	f.Fuzz(func(t *testing.T, spec string, seconds int32) {
		s, err := Parse(spec, nil)
		if err != nil {
			return
		}
		at := start.Add(time.Duration(seconds) * time.Second)
		next, prev := s.Next(at), s.Prev(at)
		if !next.IsZero() && (!next.After(at) || !s.Prev(next).Equal(next)) {
			t.Errorf("Next(%v) = %v, and Prev of that is %v", at, next, s.Prev(next))
		}
		if !prev.IsZero() && (prev.After(at) || !s.Next(prev).Equal(next)) {
			t.Errorf("Prev(%v) = %v, and Next of that is %v, want %v", at, prev, s.Next(prev), next)
		}
		if len(s.String()) <= MaxLength {
			if again := mustParse(t, s.String(), nil).Next(at); !again.Equal(next) {
				t.Errorf("%q fires at %v, but %q at %v", spec, next, s, again)
			}
		}
	})
}
