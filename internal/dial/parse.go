package dial

import (
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"unicode"
)

const (
	// MaxLength is the length in bytes of the longest text that [Open] reads.
	MaxLength = 16 << 10

	maxSeeds   = 256 // all are dialled at once
	maxAtSigns = 32  // each is tried as the end of the credentials
)

// A scheme is what the text before "://" says.
type scheme struct{ tls, sentinel, unix bool }

var schemes = map[string]scheme{
	"redis":           {},
	"tcp":             {},
	"rediss":          {tls: true},
	"unix":            {unix: true},
	"redis+unix":      {unix: true},
	"redis+sentinel":  {sentinel: true},
	"redis-sentinel":  {sentinel: true},
	"rediss+sentinel": {sentinel: true, tls: true},
	"rediss-sentinel": {sentinel: true, tls: true},
}

// An address is one entry of a list, or all of them merged.
type address struct {
	scheme
	seeds []seed
	// The credentials, database and master name are kept among the options,
	// so that one rule finds the conflicts wherever they were written.
	options []option
}

type option struct{ name, value string }

const quotes = "\"'`\u2018\u2019\u201c\u201d\ufeff"

func isSeparator(r rune) bool { return r == ',' || r == ';' || unicode.IsSpace(r) }
func isPadding(r rune) bool   { return isSeparator(r) || strings.ContainsRune(quotes, r) }

var (
	schemePrefix = regexp.MustCompile(`^([A-Za-z][A-Za-z0-9+.-]*)://`)
	// In credentials, a host and port with more after them suggest a list.
	listedHost = regexp.MustCompile(`(^|@)[\w.\[\]:-]*:\d+(/\d*)?["']?[,;\s]`)

	errAmbiguous = errors.New("cannot tell where the credentials end: percent-encode special characters " +
		"in passwords and options (@ is %40, a comma %2C), and start each URL of a list with its scheme")
)

// parse reads a list of addresses and merges its entries.
func parse(text string) (address, error) {
	if len(text) > MaxLength {
		return address{}, badAddress("longer than %d bytes", MaxLength)
	}
	var all address
	var schemeSeen bool
	for _, entry := range splitEntries(text) {
		var s scheme
		if m := schemePrefix.FindStringSubmatch(entry); m != nil {
			var known bool
			s, known = schemes[strings.Replace(strings.ToLower(m[1]), "valkey", "redis", 1)]
			switch {
			case !known:
				return address{}, badAddress("unknown scheme: use redis://, rediss://, unix:// or redis+sentinel://")
			case schemeSeen && s.tls != all.tls:
				return address{}, badAddress("the list mixes addresses with and without TLS")
			case schemeSeen && s != all.scheme:
				return address{}, badAddress("the list mixes different kinds of address")
			}
			entry, all.scheme, schemeSeen = entry[len(m[0]):], s, true
		} else if entry[0] == '/' {
			s.unix, all.unix, schemeSeen = true, true, true
		}
		a, err := parseEntry(s, entry, len(all.seeds))
		if err != nil {
			return address{}, badAddress("%w", err)
		}
		all.seeds = append(all.seeds, a.seeds...)
		all.options = append(all.options, a.options...)
	}
	return all, all.tidySeeds()
}

// tidySeeds labels the seeds, drops repeats and checks their number.
func (a *address) tidySeeds() error {
	if len(a.seeds) > maxSeeds {
		return badAddress("more than %d hosts", maxSeeds)
	}
	var seeds []seed
	for i, s := range a.seeds {
		if !a.unix {
			s = s.withDefaultPort(a.sentinel)
		}
		s.label = fmt.Sprintf("address %d", i+1)
		if s.public {
			s.label = s.addr
		}
		if !slices.ContainsFunc(seeds, func(o seed) bool { return o.addr == s.addr }) {
			seeds = append(seeds, s)
		}
	}
	a.seeds = seeds
	switch {
	case len(seeds) == 0:
		return badAddress("it is empty: give host:port or a redis:// URL")
	case a.unix && len(seeds) > 1:
		return badAddress("a Unix socket cannot be part of a list")
	}
	return nil
}

// splitEntries cuts text before each scheme. Separators alone cannot mark the
// cuts, because a password may contain them.
func splitEntries(text string) []string {
	var entries []string
	add := func(entry string) {
		if entry = strings.TrimFunc(entry, isPadding); entry != "" {
			entries = append(entries, entry)
		}
	}
	start, afterPadding := 0, false
	for i, r := range text {
		if afterPadding && schemePrefix.MatchString(text[i:]) {
			add(text[start:i])
			start = i
		}
		afterPadding = isPadding(r)
	}
	add(text[start:])
	return entries
}

// parseEntry reads what follows a scheme, after a number of earlier hosts.
// Any "@" might end the credentials, so it tries each, and accepts the entry
// if exactly one reading makes sense.
func parseEntry(s scheme, text string, earlier int) (address, error) {
	if strings.Count(text, "@") > maxAtSigns {
		return address{}, errAmbiguous
	}
	text = dropRepeatedCredentials(text)
	var readings []address
	var lastErr error
	for at := -1; at < len(text); at++ {
		if at >= 0 && text[at] != '@' {
			continue
		}
		a, err := parseLocation(s, text[at+1:], earlier, at >= 0)
		if err == nil && at >= 0 {
			err = a.addCredentials(text[:at])
		}
		if lastErr = err; err == nil {
			readings = append(readings, a)
		}
	}
	switch len(readings) {
	case 0:
		return address{}, lastErr
	case 1:
		return readings[0], nil
	}
	return address{}, errAmbiguous
}

// dropRepeatedCredentials turns "u:p@a,u:p@b" into "u:p@a,b".
func dropRepeatedCredentials(text string) string {
	credentials, rest, ok := strings.Cut(text, "@")
	if !ok || !strings.Contains(credentials, ":") {
		return text
	}
	for _, sep := range []string{",", ";", " ", "\t", "\n", `"`, "'"} {
		rest = strings.ReplaceAll(rest, sep+credentials+"@", sep)
	}
	return credentials + "@" + rest
}

func (a *address) addCredentials(text string) error {
	user, password, both := strings.Cut(text, ":")
	if !both {
		// A lone word is the password, as it is to redis-cli and Lettuce,
		// unless the options speak of one.
		if !slices.ContainsFunc(a.options, func(o option) bool {
			return o.name == "password" || o.name == "auth_empty_password"
		}) {
			user, password = "", text
		}
	}
	// Up to the first colon, these characters mean that a host came first.
	first, _, _ := strings.Cut(text, ":")
	if strings.ContainsFunc(first, isSeparator) || strings.ContainsAny(user, "/?#") ||
		strings.Contains(first, "?") || listedHost.MatchString(text) {
		return errAmbiguous
	}
	if user != "" {
		a.options = append(a.options, option{"username", unescape(user)})
	}
	if password != "" {
		a.options = append(a.options, option{"password", unescape(password)})
	}
	return nil
}

var escape = regexp.MustCompile(`%[[:xdigit:]]{2}`)

// unescape decodes each escape in text. Any other "%", as in "100%sure", can
// only have been meant as it stands.
func unescape(text string) string {
	return escape.ReplaceAllStringFunc(text, func(e string) string {
		decoded, _ := url.PathUnescape(e) // the pattern admits only valid ones
		return decoded
	})
}
