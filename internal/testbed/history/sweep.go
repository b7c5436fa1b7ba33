package history

import "slices"

// Each check takes the holds of one object, in order of Start.

func checkLimit(holds []*Hold) (found []Violation) {
	var current []*Hold
	for _, h := range holds {
		if !h.trusted() {
			continue
		}
		current = append(slices.DeleteFunc(current, func(old *Hold) bool { return old.End <= h.Start }), h)
		used, limit := 0, h.Limit
		for _, c := range current {
			used, limit = used+int(c.Weight), min(limit, c.Limit)
		}
		if used > int(limit) {
			found = append(found, Violation{Limit, slices.Clone(current)})
		}
	}
	return found
}

// checkTokens compares each token with the greatest among the holds that had
// ended. Those that overlap may have theirs in any order.
func checkTokens(holds []*Hold) (found []Violation) {
	var current []*Hold
	greatest := new(Hold)
	for _, h := range holds {
		if h.Token == 0 {
			continue
		}
		current = append(slices.DeleteFunc(current, func(old *Hold) bool {
			ended := max(old.End, old.Fenced) < h.Start
			if ended && old.Token > greatest.Token {
				greatest = old
			}
			return ended
		}), h)
		if h.Token <= greatest.Token {
			found = append(found, Violation{Tokens, []*Hold{greatest, h}})
		}
	}
	return found
}

func checkTicks(holds []*Hold) (found []Violation) {
	runs := map[int64]*Hold{}
	for _, h := range holds {
		if first := runs[h.Tick]; first != nil {
			found = append(found, Violation{Ticks, []*Hold{first, h}})
		} else if h.Tick != 0 {
			runs[h.Tick] = h
		}
	}
	return found
}

func checkWindow(holds []*Hold) (found []Violation) {
	var success *Hold
	for _, h := range holds {
		// A holder that was paused on its way in may note its start at any later time.
		if success != nil && h.trusted() && h.Start < success.End+success.Window {
			found = append(found, Violation{Window, []*Hold{success, h}})
		}
		if h.Window > 0 {
			success = h
		}
	}
	return found
}
