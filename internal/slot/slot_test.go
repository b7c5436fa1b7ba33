package slot

import "testing"

// The values are Redis's own, from CLUSTER KEYSLOT.
func TestOfAgreesWithRedis(t *testing.T) {
	for key, want := range map[string]int{
		"123456789": 12739,
		"a":         15495,
		"{a}:b":     15495,
		"x{a}{b}":   15495,
		"{}a":       10875,
		"{}{a}":     13650,
		"}a":        642,
		"a{":        14311,
		"a}{b}":     3300,
		"{{a}}":     10276,
		"größe":     9425,
	} {
		if got := Of(key); got != want {
			t.Errorf("Of(%q) = %d, want %d", key, got, want)
		}
	}
}

func TestEverySlotHasATag(t *testing.T) {
	for s := range Count {
		if got := Of("prefix:" + Tag(s) + "}{x}"); got != s {
			t.Fatalf("Tag(%d) = %q, which lies in slot %d", s, Tag(s), got)
		}
	}
}

// Token counters are stored under these tags.
func TestTagsNeverChange(t *testing.T) {
	for s, want := range map[int]string{0: "{1bz}", 1: "{emj}", 8191: "{7ho}", 16383: "{hia}"} {
		if got := Tag(s); got != want {
			t.Errorf("Tag(%d) = %q, want %q", s, got, want)
		}
	}
}
