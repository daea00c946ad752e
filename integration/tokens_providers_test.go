package integration

import (
	"encoding/json"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gapless-relay/gapless/integration/internal/harness"
	"github.com/gapless-relay/gapless/protocol"
)

// A provider stands in for an identity provider, as its documentation describes it.
type provider struct {
	keysURL string
	keys    jsonObject
	key     signingKey
	// claims are those of its token before the recipe adds any, but for the times.
	claims string
	// apply does with the recipe's code what the provider would, and returns the claims that it adds.
	apply func(t *testing.T, code string) jsonObject
}

func identityProviders(t *testing.T, databaseURL string) map[string]provider {
	rsa, ec := rsaSigningKey(), newECSigningKey(t)
	return map[string]provider{
		"Auth0": {
			keysURL: "https://my-tenant.auth0.com/.well-known/jwks.json", key: rsa, keys: keySetOf(rsa.jwk("key", rsa.hexThumbprint())),
			claims: `{"iss": "https://my-tenant.auth0.com/", "sub": "auth0|123456", "azp": "client", "scope": "openid",
				"aud": ["https://relay.example.com", "https://my-tenant.auth0.com/userinfo"]}`,
			apply: inNode(`await exports.onExecutePostLogin({}, {accessToken: {setCustomClaim(name, value) { claims[name] = value }}})`),
		},
		"Clerk": {
			keysURL: "https://my-app.clerk.accounts.dev/.well-known/jwks.json", key: rsa, keys: keySetOf(rsa.jwk("key", nil)),
			claims: `{"iss": "https://my-app.clerk.accounts.dev", "sub": "user_1", "azp": "https://app.example.com", "jti": "1", "nbf": 1700000000}`,
			apply:  decodeJSON[jsonObject],
		},
		"Supabase": {
			keysURL: "https://my-project.supabase.co/auth/v1/.well-known/jwks.json", key: ec,
			keys: keySetOf(ec.jwk("key", jsonObject{"key_ops": []string{"verify"}})),
			claims: `{"iss": "https://my-project.supabase.co/auth/v1", "sub": "8ccaa7af-909f-44e7-84cb-67cdccb56be6", "aud": "authenticated",
				"role": "authenticated", "aal": "aal1", "email": "", "phone": "", "app_metadata": {}, "is_anonymous": false}`,
			apply: func(t *testing.T, code string) jsonObject {
				db := harness.Connect(t, databaseURL)
				harness.ExecSQL(t, db, code)
				return harness.SelectOne[jsonObject](t, db, `SELECT public.add_relay_rights('{"claims": {}}') -> 'claims'`)
			},
		},
		"Firebase": {
			keysURL: "https://www.googleapis.com/robot/v1/metadata/x509/securetoken@system.gserviceaccount.com",
			key:     rsa, keys: jsonObject{"key": rsa.certificatePEM()},
			claims: `{"iss": "https://securetoken.google.com/my-project", "aud": "my-project", "sub": "uid1", "user_id": "uid1",
				"auth_time": 1700000000, "firebase": {"sign_in_provider": "password"}}`,
			apply: inNode(`var uid; function getAuth() { return {async setCustomUserClaims(_, custom) { claims = custom }} }`),
		},
		"Keycloak": {
			keysURL: "https://id.example.com/realms/my-realm/protocol/openid-connect/certs", key: rsa,
			keys:   keySetOf(rsa.jwk("encryption", jsonObject{"use": "enc", "alg": "RSA-OAEP"}), rsa.jwk("key", jsonObject{"x5c": [][]byte{rsa.certificate}})),
			claims: `{"iss": "https://id.example.com/realms/my-realm", "sub": "f1c1a7b0-1d5e-4f0a-9a3c-0d6f6f1b2c3d", "typ": "Bearer", "azp": "app"}`,
			apply:  applyKeycloakMappers,
		},
		"Cognito": {
			keysURL: "https://cognito-idp.us-east-1.amazonaws.com/us-east-1_example/.well-known/jwks.json", key: rsa, keys: keySetOf(rsa.jwk("key", nil)),
			claims: `{"iss": "https://cognito-idp.us-east-1.amazonaws.com/us-east-1_example", "sub": "a1b2c3d4-5678-90ab-cdef-000000000000",
				"client_id": "1example23456789", "token_use": "access", "scope": "openid", "username": "ann"}`,
			apply: inNode(`claims = (await exports.handler({})).response.claimsAndScopeOverrideDetails.accessTokenGeneration.claimsToAddOrOverride`),
		},
	}
}

func decodeJSON[T any](t *testing.T, text string) (value T) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		t.Fatalf("%v in %s", err, text)
	}
	return value
}

// inNode runs a recipe and then the provider's part, which fills in claims.
func inNode(providersPart string) func(*testing.T, string) jsonObject {
	return func(t *testing.T, code string) jsonObject {
		script := "const exports = {}; let claims = {};\n" + code + providersPart + "\nconsole.log(JSON.stringify(claims))"
		output, err := exec.CommandContext(harness.Context(t), "node", "--input-type=module", "--eval", script).CombinedOutput()
		if err != nil {
			t.Fatalf("node: %v\n%s", err, output)
		}
		return decodeJSON[jsonObject](t, string(output))
	}
}

func applyKeycloakMappers(t *testing.T, code string) jsonObject {
	type mapper struct {
		ProtocolMapper string
		Config         map[string]string
	}
	claims := jsonObject{}
	for _, m := range decodeJSON[[]mapper](t, code) {
		switch {
		case m.Config["access.token.claim"] != "true":
		case m.ProtocolMapper == "oidc-audience-mapper":
			claims["aud"] = []string{m.Config["included.custom.audience"], "account"}
		case m.ProtocolMapper == "oidc-hardcoded-claim-mapper":
			claims[m.Config["claim.name"]] = m.Config["claim.value"]
		}
	}
	return claims
}

func TestEachIdentityProvidersRecipeWorks(t *testing.T) {
	t.Parallel()
	databaseURL := harness.NewDatabase(t)
	providers, recipes := identityProviders(t, databaseURL), strings.Split(readProjectFiles(t, "docs/identity-providers.md"), "\n## ")[1:]
	if len(recipes) != len(providers) {
		t.Fatalf("the page has %d recipes, want %d", len(recipes), len(providers))
	}
	for _, recipe := range recipes {
		name, _, _ := strings.Cut(recipe, "\n")
		t.Run(name, func(t *testing.T) {
			p, blocks := providers[name], matchesOf("(?s)```\\w+\n(.*?)```", recipe)
			if len(blocks) != 2 {
				t.Fatalf("the recipe has %d blocks, want the provider's code and the command", len(blocks))
			}
			flags := strings.Fields(strings.ReplaceAll(strings.TrimPrefix(blocks[1][1], "gapless serve"), "\\\n", ""))
			address := slices.Index(flags, "--jwks-url") + 1
			if flags[address] != p.keysURL {
				t.Fatalf("--jwks-url is %s, want %s", flags[address], p.keysURL)
			}
			path := harness.ParseURL(t, p.keysURL).Path
			flags[address] = newKeyServer(t, path, p.keys).origin + path
			relay := harness.StartRelay(t, databaseURL, flags...)
			defer relay.Stop() // a killed one would leave a lease for the next to wait on

			now := time.Now().Unix()
			claims := changedObject(decodeJSON[jsonObject](t, p.claims), jsonObject{"iat": now, "exp": now + 600})
			claims = changedObject(claims, p.apply(t, blocks[0][1]))
			token := p.key.sign(t, "key", claims)
			client := relay.ClientWith(token)
			defer client.Cut()
			client.Follow(1, "chat.*")
			wantAnswer(t, relay.Post(`{"stream":"chat.general","data":1}`, harness.Bearer(token)), "", "")
			if event := client.Expect(protocol.TypeEvent); event.From != claims["sub"] {
				t.Errorf("got %s, want it from %s", harness.Show(event), claims["sub"])
			}
			wantAnswer(t, readWith(relay, token), protocol.CodeForbidden, `"a"`)
			for _, foreign := range []jsonObject{{"iss": "https://other.example.com"}, {"aud": "other"}} {
				wantAnswer(t, readWith(relay, p.key.sign(t, "key", changedObject(claims, foreign))), protocol.CodeUnauthorized, "not meant for this relay")
			}
		})
	}
}
