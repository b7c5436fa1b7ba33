package history

import (
	"slices"

	"github.com/anishathalye/porcupine"
)

// Porcupine's memory grows with the square of a history, so it gets pieces.
const pieceSize = 128

type (
	lockState struct {
		holder *Hold
		token  int64 // the greatest so far
	}
	lockCall struct {
		hold    *Hold
		release bool
	}
)

// fencedLock is a mutex whose every token is greater than those before it.
var fencedLock = porcupine.Model{
	Init: func() any { return lockState{} },
	Step: func(state, input, _ any) (bool, any) {
		s, call := state.(lockState), input.(lockCall)
		if call.release {
			return s.holder == call.hold, lockState{nil, s.token}
		}
		token := call.hold.Token
		return s.holder == nil && (token == 0 || token > s.token), lockState{call.hold, max(token, s.token)}
	},
}

// checkLinearizable has Porcupine check the exclusive holds. Any part of a legal
// history is legal, and in order of Start an illegal one has a bad pair of
// neighbours, or of neighbours among those with tokens. So each piece begins
// with the last hold and the last token before it, and nothing is missed.
func checkLinearizable(holds []*Hold) (found []Violation) {
	holds = slices.DeleteFunc(slices.Clone(holds), func(h *Hold) bool { return h.Weight < h.Limit || !h.trusted() })
	var last, fenced *Hold
	for chunk := range slices.Chunk(holds, pieceSize) {
		piece := slices.Concat(slices.Compact([]*Hold{fenced, last}), chunk)
		piece = slices.DeleteFunc(piece, func(h *Hold) bool { return h == nil })
		calls := make([]porcupine.Operation, 0, 2*len(piece))
		for _, h := range piece {
			calls = append(calls,
				porcupine.Operation{Input: lockCall{h, false}, Call: int64(h.Asked), Return: int64(h.Start)},
				porcupine.Operation{Input: lockCall{h, true}, Call: int64(h.End), Return: int64(h.End)})
			if last = h; h.Token != 0 {
				fenced = h
			}
		}
		if !porcupine.CheckOperations(fencedLock, calls) {
			found = append(found, Violation{Linearizable, []*Hold{piece[0], last}})
		}
	}
	return found
}
