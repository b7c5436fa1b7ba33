package schedule

import (
	"errors"
	"fmt"
	"math/bits"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/netresearch/go-cron"
)

// The places of the fields, in the longest form.
const (
	second = iota
	minute
	hour
	dayOfMonth
	month
	dayOfWeek
	year
)

var places = [...]struct {
	name    string
	maxStep int
}{{"second", 60}, {"minute", 60}, {"hour", 24}, {"day of month", 31}, {"month", 12}, {"day of week", 7}, {"year", horizonYears}}

var parser = cron.MustNewParser(cron.Second | cron.Minute | cron.Hour | cron.Dom | cron.Month | cron.Dow |
	cron.Year | cron.Extended | cron.LenientSteps).WithMaxSearchYears(horizonYears)

var (
	// The parser passes over some malformed terms, such as "*-5" and "".
	termShape   = regexp.MustCompile(`^(?:\*|[A-Z\d#]+(?:-[A-Z\d]+)?)(?:/(\d+))?$`)
	yearShape   = regexp.MustCompile(`^(?:\*|(?:19|20|21)\d\d(?:-(?:19|20|21)\d\d)?(?:/\d+)?)$`)
	lastWeekday = regexp.MustCompile(`^(\d|[A-Z]{3})L$`)
	fullName    = regexp.MustCompile(`\b(MON|TUE|WED|THU|FRI|SAT|SUN)(?:S|NES|RS|UR)?DAY|` +
		`\b(JAN|FEB|MAR|APR|JUN|JUL|AUG|SEP|OCT|NOV|DEC)(?:UARY|RUARY|CH|IL|E|Y|UST|TEMBER|OBER|EMBER)\b`)
)

// parseFields reads the upper-case fields of a cron expression.
func parseFields(given []string, zone *time.Location) (*calendar, error) {
	if len(given) < 5 || len(given) > 7 {
		return nil, fmt.Errorf("found %d fields, need 5 (minute hour day month weekday) or 6 (with seconds first), or 7 (with a year last)", len(given))
	}
	unix := len(given) == 5
	fields := []string{"0", "*", "*", "*", "*", "*", "*"}
	if unix {
		copy(fields[minute:], given)
	} else {
		copy(fields, given)
	}
	// This comes first: in AWS's form every field is one place off, and would
	// either mean something else or fail for a reason that misleads.
	for i, field := range fields {
		if i != dayOfMonth && i != dayOfWeek && strings.Contains(field, "?") {
			return nil, fmt.Errorf(`%s %q: "?" is only for the day of month and the day of week; `+
				`if this is AWS's form, which has no seconds, put "0 " in front and write weekdays by name`, places[i].name, field)
		}
	}
	for i, field := range fields {
		var err error
		if fields[i], err = translate(i, field, unix); err != nil {
			return nil, fmt.Errorf("%s %q: %w", places[i].name, field, err)
		}
	}
	walls, err := parseWalls(fields)
	if err != nil {
		return nil, err
	}

	// Bit 63 is the parser's mark of a "*" anywhere in the field. Vixie cron
	// looks only at the first character, and Spring always needs both fields.
	const star = 1 << 63
	restricted := func(field string) bool { return field[0] != '*' }
	walls.Dom &^= star
	walls.Dow &^= star
	walls.DowOrDom = unix && restricted(fields[dayOfMonth]) && restricted(fields[dayOfWeek])

	everyHour := bits.OnesCount64(walls.Hour&^star) == 24
	steppedMinutes := strings.ContainsAny(fields[minute], "*/-") && bits.OnesCount64(walls.Minute&^star) > 1
	return &calendar{walls: walls, zone: zone, fixed: !everyHour && !steppedMinutes}, nil
}

// translate checks the field at a place, and returns it in the parser's dialect.
func translate(place int, field string, unix bool) (string, error) {
	field = strings.ReplaceAll(field, "?", "*")
	terms := strings.Split(fullName.ReplaceAllString(field, "$1$2"), ",")
	for i, term := range terms {
		m := termShape.FindStringSubmatch(term)
		switch {
		case m == nil || strings.HasPrefix(term, "H"):
			return "", errors.New("write values, ranges (1-5) or steps (*/5), separated by commas")
		case place == year && !yearShape.MatchString(term):
			return "", errors.New("write * or years from 1900 to 2199")
		case place == dayOfWeek && term == "L":
			return "", errors.New("put a day before L, as in FRIL")
		}
		// Cron would run "*/90" every 60 minutes, which nobody means.
		if step, _ := strconv.Atoi(m[1]); step > places[place].maxStep {
			return "", fmt.Errorf("a step cannot exceed %d: use @every for longer intervals", places[place].maxStep)
		}
		if place == year && !strings.Contains(term, "-") {
			terms[i] = strings.Replace(term, "/", "-2199/", 1) // the parser ignores a step without a range
		}
		if place == dayOfWeek {
			terms[i] = lastWeekday.ReplaceAllString(term, "$1#L")
			if step, ok := strings.CutPrefix(term, "*/"); ok && !unix {
				terms[i] = "1-7/" + step // Spring's week starts on Monday
			}
		}
	}
	field = strings.Join(terms, ",")

	// The parser's errors do not say which field they are about.
	alone := slices.Repeat([]string{"*"}, len(places))
	alone[place] = field
	_, err := parseWalls(alone)
	if errors.Is(err, strconv.ErrSyntax) {
		return "", errors.New("not a number or a name that this field takes")
	}
	return field, err
}

func parseWalls(fields []string) (*cron.SpecSchedule, error) {
	parsed, err := parser.Parse("TZ=UTC " + strings.Join(fields, " "))
	if err != nil {
		return nil, err
	}
	walls, ok := parsed.(*cron.SpecSchedule)
	if !ok {
		return nil, errors.New("not a cron expression")
	}
	return walls, nil
}
