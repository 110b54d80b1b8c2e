-- What format version 3 adds to the sample of version 2. Every later release must open it, so never change it.
PRAGMA user_version = 3;
CREATE TABLE admitted (cluster TEXT, user TEXT, PRIMARY KEY (cluster, user));
INSERT INTO admitted VALUES('a','alice');
INSERT INTO webhooks VALUES('wh_3','user:pat','first',CAST('{}' AS BLOB),CAST('{"id":"wh_3","maker":{"identity":"user:pat","user":"pat","scopes":["read_accounts","read_output"],"is_login_user":false,"expires_at":null,"sign_in":null,"accounts":["physics"],"portal":{"identity":"token:portal","user":null,"scopes":["act_for"],"is_login_user":false,"expires_at":null,"sign_in":{"kind":"token","id":"0f","groups":[],"name":null,"token_scopes":[],"is_opaque":false},"accounts":[],"portal":null}},"url":"https://portal.example.org/hooks/","secret":"whsec_AAAA","filter":"{\"tags\":[\"t\"]}","states":["FINISHED"],"arrays":"COLLAPSED","fields":"id","created_at":1800000000,"expires_at":1900000000}' AS BLOB));
