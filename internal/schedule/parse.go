package schedule

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"
)

// MaxLength is the length in bytes of the longest schedule that [Parse] reads.
const MaxLength = 1000

var descriptors = map[string]string{
	"@yearly":   "0 0 1 1 *",
	"@annually": "0 0 1 1 *",
	"@monthly":  "0 0 1 * *",
	"@weekly":   "0 0 * * 0",
	"@daily":    "0 0 * * *",
	"@midnight": "0 0 * * *",
	"@hourly":   "0 * * * *",
}

// typography undoes what shells, editors and web pages add to a schedule.
var typography = strings.NewReplacer(
	`"`, " ", "'", " ", "`", " ", "\u2018", " ", "\u2019", " ", "\u201c", " ", "\u201d", " ",
	"\ufeff", "", "\u200b", "", "\u2013", "-",
)

var zonePrefix = regexp.MustCompile(`^(?i:(?:CRON_)?TZ) ?= ?(\S*) ?`)

// Parse reads a schedule: five-field Unix cron, Spring's six fields with an
// optional year, a descriptor such as "@daily", or "@every 90s".
//
// Times are in zone, or in UTC if it is nil, unless spec starts with CRON_TZ= or
// TZ=. A schedule with no tick in the future is an error.
func Parse(spec string, zone *time.Location) (*Schedule, error) {
	if len(spec) > MaxLength {
		return nil, fmt.Errorf("schedule is longer than %d bytes", MaxLength)
	}
	s, err := parse(spec, zone)
	if err != nil {
		return nil, fmt.Errorf("schedule %q: %w", spec, err)
	}
	return s, nil
}

func parse(spec string, zone *time.Location) (*Schedule, error) {
	spec = strings.Join(strings.Fields(typography.Replace(spec)), " ")
	var err error
	if m := zonePrefix.FindStringSubmatch(spec); m != nil {
		if zone, err = loadZone(m[1]); err != nil {
			return nil, err
		}
		spec = spec[len(m[0]):]
	} else if zone == nil {
		zone = time.UTC
	}

	s := &Schedule{zone: zone}
	lower := strings.ToLower(spec)
	if interval, ok := strings.CutPrefix(lower, "@every"); ok {
		d, err := parseInterval(interval)
		s.text, s.every = "@every "+d.String(), d.Milliseconds()
		return s, err
	}
	var fields []string
	switch {
	case spec == "":
		return nil, errors.New("it is empty")
	case descriptors[lower] != "":
		s.text, fields = lower, strings.Fields(descriptors[lower])
	case spec[0] == '@':
		return nil, errors.New("unknown descriptor: use @yearly, @monthly, @weekly, @daily, @hourly or @every")
	default:
		// No field starts or ends with a comma, so a space beside one is stray.
		s.text = strings.ToUpper(strings.ReplaceAll(strings.ReplaceAll(spec, ", ", ","), " ,", ","))
		if strings.Contains(spec, ", * ") || strings.HasSuffix(spec, ", *") {
			return nil, errors.New(`cannot tell whether the "*" after a comma is a field: remove the comma or the space`)
		}
		fields = strings.Fields(s.text)
	}
	if s.calendar, err = parseFields(fields, zone); err != nil {
		return nil, err
	}
	if s.Next(time.Now()).IsZero() {
		return nil, errors.New("never fires: no future time matches its day, month, year and hour together")
	}
	return s, nil
}

func loadZone(name string) (*time.Location, error) {
	switch strings.ToUpper(name) {
	case "UTC":
		return time.UTC, nil
	case "", "LOCAL":
		// Hosts may differ in their local zones, and then in their ticks.
		return nil, errors.New("the time zone needs a name, such as CRON_TZ=Europe/Paris")
	}
	zone, err := time.LoadLocation(name)
	if err != nil {
		return nil, fmt.Errorf("cannot load time zone %q: names are case-sensitive, as in Europe/Paris; "+
			"on a host with no zoneinfo, the program must import time/tzdata: %w", name, err)
	}
	return zone, nil
}

func parseInterval(text string) (time.Duration, error) {
	// A space may follow a unit, as in "1h 30m", but never joins two numbers.
	d, err := time.ParseDuration(spaceByUnit.ReplaceAllString(strings.TrimSpace(text), "$1$2"))
	switch {
	case err != nil:
		return 0, fmt.Errorf("@every needs a duration in h, m, s or ms, such as 1h30m: %w", err)
	case d < time.Millisecond:
		return 0, errors.New("@every needs a duration of at least 1ms")
	case d%time.Millisecond != 0:
		return 0, errors.New("@every needs a whole number of milliseconds")
	}
	return d, nil
}

var spaceByUnit = regexp.MustCompile(`([a-z]) | ([a-z]+) ?`)
