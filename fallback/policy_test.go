package fallback

import (
	"encoding/json"
	"testing"
)

func TestText(t *testing.T) {
	for text, want := range map[string]Policy{
		"auto": Auto(), " AUTO ": Auto(), "Off": Off(), "0": Off(),
		"20MiB/s": Limit(20 << 20), "20 mib/S": Limit(20 << 20), "1.5MB": Limit(1_500_000),
	} {
		got := Limit(1)
		if err := got.UnmarshalText([]byte(text)); err != nil || got != want {
			t.Errorf("%q gave %v, %v; want %v", text, got, err, want)
		}
	}
	for _, text := range []string{"", "on", "-5MB/s", "20MiB/h", "15EiB/s", "1,5GB/s", "100Mb/s", "100 Mbit/s"} {
		var got Policy
		if got.UnmarshalText([]byte(text)) == nil {
			t.Errorf("%q gave %v, want an error", text, got)
		}
	}
}

// Whatever is read survives a configuration file.
func FuzzText(f *testing.F) {
	for _, text := range []string{"auto", "off", "20MiB/s"} {
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		var policy, again Policy
		if policy.UnmarshalText(text) != nil {
			return
		}
		stored, _ := json.Marshal(policy)
		if err := json.Unmarshal(stored, &again); err != nil || again != policy {
			t.Errorf("%v came back from %s as %v, %v", policy, stored, again, err)
		}
	})
}
