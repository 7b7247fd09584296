INSERT INTO "ratelimit_window_override" VALUES(1,'api','','4/m','','',NULL);
INSERT INTO "ratelimit_window_override" VALUES(2,'api','user:2','6/m','','',NULL);
INSERT INTO "ratelimit_window_override" VALUES(3,'api','user:2','7/m','','Launch','2099-01-01 00:00:00');
INSERT INTO "ratelimit_window_override" VALUES(4,'api','192.0.2.7','','off','',NULL);
INSERT INTO "ratelimit_window_override" VALUES(5,'api','2001:db8::/64','1/m','','',NULL);
INSERT INTO "ratelimit_window_rule" VALUES(1,'api','','enforce','limit',NULL,NULL,'3/m','user',1,'all','','','/a/','','','','','','');
INSERT INTO "ratelimit_window_rule" VALUES(2,'members','','enforce','limit',NULL,NULL,'9/m','ip',1,'all','','','/b/','','','','','','pro');
INSERT INTO "ratelimit_window_rule" VALUES(3,'ended','','enforce','block',NULL,'2020-01-01 00:00:00','','ip',1,'all','1h','','','','','','127.9.1.0/2','','');
